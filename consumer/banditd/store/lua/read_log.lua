-- Reads log entries, and at the same moment how far the partitions have been appended.
--
-- KEYS     state, log, clocks, history
-- ARGV     the entry before the first to read, the last to read ('' for the head), bytes enough
-- Returns  {counting revision, head, newest record's time}, entries, clocks, history

local state = redis.call('HMGET', KEYS[1], 'counting_revision', 'head', 'event_ms')
local entries, bytes = {}, 0
for position = tonumber(ARGV[1]) + 1, tonumber(ARGV[2]) or tonumber(state[2]) or 0 do
  local entry = redis.call('HGET', KEYS[2], position)
  if not entry then break end
  entries[#entries + 1], bytes = entry, bytes + #entry + 500 -- a small entry costs time too
  if bytes >= tonumber(ARGV[3]) then break end
end
local clocks = redis.call('ZRANGE', KEYS[3], 0, -1, 'WITHSCORES')
return { state, entries, clocks, redis.call('HGETALL', KEYS[4]) }
