#!lua
-- Store a checkpoint of one partition, all or nothing, unless another replica has claimed it since.
-- KEYS: owner, seen, seen_before, seen_since, then the keys that are written.
-- ARGV: the claim's token, the id horizon and the life of ids in seconds, the ids end to end,
--       and then for each write its count of words, its command, its key's index and its arguments.

if redis.call('HGET', KEYS[1], 'token') ~= ARGV[1] then return 0 end

local ID_BYTES, AT_ONCE = 12, 4000
if #ARGV[4] > 0 then
  -- Two generations of ids. They turn only while events flow, so an outage forgets none.
  local now, since = tonumber(redis.call('TIME')[1]), tonumber(redis.call('GET', KEYS[4]))
  if not since or now - since >= tonumber(ARGV[2]) then
    if since and redis.call('EXISTS', KEYS[2]) == 1 then
      redis.call('UNLINK', KEYS[3])
      redis.call('RENAME', KEYS[2], KEYS[3])
    end
    redis.call('SET', KEYS[4], now)
  end
  local ids = {}
  for first = 1, #ARGV[4], ID_BYTES do ids[#ids + 1] = string.sub(ARGV[4], first, first + ID_BYTES - 1) end
  for first = 1, #ids, AT_ONCE do
    redis.call('SADD', KEYS[2], unpack(ids, first, math.min(first + AT_ONCE - 1, #ids)))
  end
  redis.call('EXPIRE', KEYS[2], ARGV[3])
end

local at = 5
while at <= #ARGV do
  local last = at + tonumber(ARGV[at])
  redis.call(ARGV[at + 1], KEYS[tonumber(ARGV[at + 2])], unpack(ARGV, at + 3, last))
  at = last + 1
end
return 1
