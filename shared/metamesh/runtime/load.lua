#!lua
-- Lease a shard's agents, say which events were counted before, and load state.
-- KEYS: leases, seen, seen_before, agents, then the agents' own keys.
-- ARGV: this attempt's token, the lease in ms, and msgpack of {names, ids, reads for each name}.

local function for_all(command, key, members)
  local replies = {}
  for first = 1, #members, 4000 do
    local chunk = redis.call(command, key, unpack(members, first, math.min(first + 3999, #members)))
    for i = 1, #chunk do replies[first + i - 1] = chunk[i] end
  end
  return replies
end

-- A lease is of no use after a restart, so it stays out of the AOF.
redis.set_repl(redis.REPL_NONE)

local work = cmsgpack.unpack(ARGV[3])
local names, ids, reads = work[1], work[2], work[3]
local clock = redis.call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)
local lease = string.format('%013d', now + ARGV[2]) .. ARGV[1]

local held = for_all('HMGET', KEYS[1], names)
local last_seen = for_all('ZMSCORE', KEYS[4], names)
local status, loaded, taken = {}, {}, {}
for i, name in ipairs(names) do
  local left = held[i] and string.sub(held[i], 1, 13) - now or 0
  -- More left than a lease lasts means that the clock was set back.
  if left > 0 and left <= tonumber(ARGV[2]) then
    status[i] = 'b'
  else
    status[i] = last_seen[i] and 'k' or 'n'
    taken[#taken + 1] = name
    taken[#taken + 1] = lease
    for _, read in ipairs(reads[i]) do
      local key, fields = KEYS[read[1]], read[2]
      loaded[#loaded + 1] = fields and for_all('HMGET', key, fields) or redis.call('HGETALL', key)
    end
  end
end
if #taken == 0 then return {table.concat(status), '', {}} end
for first = 1, #taken, 4000 do
  redis.call('HSET', KEYS[1], unpack(taken, first, math.min(first + 3999, #taken)))
end

local seen = for_all('SMISMEMBER', KEYS[2], ids)
for i, before in ipairs(for_all('SMISMEMBER', KEYS[3], ids)) do
  seen[i] = (seen[i] == 1 or before == 1) and '1' or '0'
end
return {table.concat(status), table.concat(seen), loaded}
