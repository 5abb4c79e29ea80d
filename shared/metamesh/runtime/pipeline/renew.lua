#!lua flags=allow-oom
-- Renew a replica's lease, and note how far its partitions have got.
-- KEYS: the replicas by when each joined, when each one's lease ends, and the worker's progress.
-- ARGV: this replica, the lease in ms, the sequences after and up to which messages were evicted unread,
--       and then pairs of a partition and its progress.
-- Returns the live replicas, longest serving first, and the progress.

local clock = redis.call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)
redis.call('ZADD', KEYS[1], 'NX', now, ARGV[1])
redis.call('ZADD', KEYS[2], now + ARGV[2], ARGV[1])
-- A lease that ends more than a day from now was given before the clock was set back.
for _, range in ipairs({{'-inf', now}, {now + ARGV[2] + 86400000, '+inf'}}) do
  for _, gone in ipairs(redis.call('ZRANGE', KEYS[2], range[1], range[2], 'BYSCORE')) do
    redis.call('ZREM', KEYS[1], gone)
    redis.call('ZREM', KEYS[2], gone)
  end
end

-- Every replica finds the same gap, and it counts once.
local counted = tonumber(redis.call('HGET', KEYS[3], 'lost_through') or 0)
local lost = tonumber(ARGV[4]) - math.max(counted, tonumber(ARGV[3]))
if lost > 0 then
  redis.call('HINCRBY', KEYS[3], 'lost', lost)
  redis.call('HSET', KEYS[3], 'lost_through', ARGV[4], 'lost_at', clock[1])
end
if #ARGV > 4 then redis.call('HSET', KEYS[3], unpack(ARGV, 5)) end
return {redis.call('ZRANGE', KEYS[1], 0, -1), redis.call('HGETALL', KEYS[3])}
