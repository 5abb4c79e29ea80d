#!lua
-- Write a shard's changes, mark their events as counted and record what they emit: all or nothing.
-- KEYS: leases, seen, seen_before, agents, seen_since, outbox, then the keys that are written.
-- ARGV: this attempt's token, the id horizon, the life of ids and of an agent's keys (seconds),
--       the outbox entry, and msgpack of {leased names, active names, ids, writes, keys to renew}.

local function for_all(command, key, members)
  for first = 1, #members, 4000 do
    redis.call(command, key, unpack(members, first, math.min(first + 3999, #members)))
  end
end

local work = cmsgpack.unpack(ARGV[6])
local names, active, ids, writes, renew = work[1], work[2], work[3], work[4], work[5]

local mine = {}
for first = 1, #names, 4000 do
  local held = redis.call('HMGET', KEYS[1], unpack(names, first, math.min(first + 3999, #names)))
  for i = 1, #held do
    if held[i] and string.sub(held[i], 14) == ARGV[1] then mine[#mine + 1] = names[first + i - 1] end
  end
end
redis.set_repl(redis.REPL_NONE)
for_all('HDEL', KEYS[1], mine)
-- Another replica took over a lease that ran out, so these decisions may rest on old state.
if #mine < #names then return 0 end
redis.set_repl(redis.REPL_ALL)

local now = tonumber(redis.call('TIME')[1])
if #ids > 0 then
  -- Two generations of ids. They turn only while events flow, so an outage forgets none.
  local since = tonumber(redis.call('GET', KEYS[5]))
  if not since or now - since >= tonumber(ARGV[2]) then
    if since and redis.call('EXISTS', KEYS[2]) == 1 then
      redis.call('UNLINK', KEYS[3])
      redis.call('RENAME', KEYS[2], KEYS[3])
    end
    redis.call('SET', KEYS[5], now)
  end
  for_all('SADD', KEYS[2], ids)
  redis.call('EXPIRE', KEYS[2], ARGV[3])
end

for _, write in ipairs(writes) do
  write[2] = KEYS[write[2]]
  redis.call(unpack(write))
end
for _, index in ipairs(renew) do redis.call('EXPIRE', KEYS[index], ARGV[4]) end

local scored, score = {}, tostring(now)
for i, name in ipairs(active) do scored[2 * i - 1], scored[2 * i] = score, name end
for_all('ZADD', KEYS[4], scored)

if ARGV[5] ~= '' then redis.call('HSET', KEYS[6], ARGV[1], ARGV[5]) end
return 1
