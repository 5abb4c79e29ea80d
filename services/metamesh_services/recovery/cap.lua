#!lua
-- Reserve room for actions under the fleet's cap. Asking again for the same id takes no more room.
-- KEYS: the kill switch, and the last minute's enforced and shadow actions.
-- ARGV: for each action its id, its time, the index of its key, and the count that it must stay within.
-- Returns a letter for each: g for granted, c for capped, p for paused.

if redis.call('EXISTS', KEYS[1]) == 1 then return string.rep('p', #ARGV / 4) end

local verdicts = {}
for i = 1, #ARGV, 4 do
  local id, now, key, limit = ARGV[i], tonumber(ARGV[i + 1]), KEYS[tonumber(ARGV[i + 2])], tonumber(ARGV[i + 3])
  local minute_ago = string.format('%.6f', now - 60)
  redis.call('ZREMRANGEBYSCORE', key, '-inf', '(' .. minute_ago)
  -- Later ones count too, since replicas' clocks differ a little.
  local granted = redis.call('ZSCORE', key, id)
    or redis.call('ZCOUNT', key, minute_ago, string.format('%.6f', now + 60)) < limit
  if granted then
    redis.call('ZADD', key, ARGV[i + 1], id)
    redis.call('EXPIRE', key, 3600)
  end
  verdicts[#verdicts + 1] = granted and 'g' or 'c'
end
return table.concat(verdicts)
