-- The one atomic write: check every condition first, then store everything.
--
-- ARGV holds the key prefix, the layout version, seconds to keep, the offsets expected (JSON)
-- and the count of encounters. Four items follow for each encounter: id, version expected, state
-- and history entry. The rest are plain commands, each behind its count of words.
local prefix, layout, keep_seconds = ARGV[1], ARGV[2], ARGV[3]
local first, last = 6, 5 + 4 * tonumber(ARGV[5])
local state_prefix, history_prefix = prefix .. 'encounter:', prefix .. 'history:'
local call = redis.call

local stored_layout = call('GET', prefix .. 'layout')
if stored_layout and stored_layout ~= layout then return 'layout' end
for partition, offset in pairs(cjson.decode(ARGV[4])) do
  if (call('HGET', prefix .. 'offsets', partition) or '') ~= offset then return 'offsets' end
end
for i = first, last, 4 do
  if call('GETRANGE', state_prefix .. ARGV[i], '0', '7') ~= ARGV[i + 1] then return 'encounter' end
end

-- Redis refuses a script's first write when memory is full, and never a later one.
if not stored_layout then call('SET', prefix .. 'layout', layout) end
for i = first, last, 4 do
  local history = history_prefix .. ARGV[i]
  call('SET', state_prefix .. ARGV[i], ARGV[i + 2], 'EX', keep_seconds)
  call('RPUSH', history, ARGV[i + 3])
  call('EXPIRE', history, keep_seconds)
end
local i = last + 1
while ARGV[i] do
  local words = tonumber(ARGV[i])
  call(unpack(ARGV, i + 1, i + words))
  i = i + words + 1
end
return 'ok'
