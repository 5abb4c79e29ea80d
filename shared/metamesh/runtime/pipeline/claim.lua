#!lua flags=allow-oom
-- Claim a partition, unless a live replica has yet to hand it over. The new token fences off the last owner.
-- KEYS: owner, timers, outbox.
-- ARGV: this replica, the claim's token, then the other live replicas.
-- Returns nothing, or the position, how many owners in a row died there, the timers and the outbox.

local holder = redis.call('HGET', KEYS[1], 'replica')
for i = 3, #ARGV do
  if ARGV[i] == holder then return false end
end
local deaths = redis.call('HINCRBY', KEYS[1], 'deaths', (holder and holder ~= ARGV[1]) and 1 or 0)
redis.call('HSET', KEYS[1], 'replica', ARGV[1], 'token', ARGV[2])
return {
  redis.call('HGET', KEYS[1], 'position') or '0 0',
  deaths,
  redis.call('ZRANGE', KEYS[2], 0, -1, 'WITHSCORES'),
  redis.call('HVALS', KEYS[3]),
}
