-- Adds a batch's rows to the shard's log and moves the checkpoints past it, or does nothing at all.
--
-- KEYS     state, log, clocks, offsets, history
-- ARGV[1]  MessagePack: the counting revision; the most bytes that may wait for the join;
--            moves {place in KEYS, partition, expected value, new value};
--            clocks by partition; the newest record's time; additions to counters;
--            the latest credible time. A stored one beyond it is replaced, and others only rise
-- ARGV[2]  the log entry, or '' for none. The shard's watermark is added to its end
-- Returns  1; 0 if the catalog or a checkpoint is not as expected; -1 if the join is too far behind
--
-- Lua has no rollback, so every key is read, and every right checked, before the first write.

local STATE, LOG, CLOCKS = KEYS[1], KEYS[2], KEYS[3]
local revision, most_unjoined, moves, clocks, event_ms, additions, credible_ms =
  unpack(cmsgpack.unpack(ARGV[1]))
local entry = ARGV[2]

local state = redis.call('HMGET', STATE, 'counting_revision', 'head', 'unjoined_bytes', 'event_ms')
if tonumber(state[1]) ~= revision then return 0 end
local head, unjoined = (tonumber(state[2]) or 0) + 1, tonumber(state[3]) or 0

local stored_event_ms = tonumber(state[4]) or 0
if stored_event_ms <= credible_ms then event_ms = math.max(event_ms, stored_event_ms) end
local writes = { { 'HSET', STATE, 'event_ms', event_ms } }
for _, move in ipairs(moves) do
  local key, partition, expected, new = KEYS[move[1]], move[2], move[3], move[4]
  if (redis.call('HGET', key, partition) or '') ~= expected then return 0 end
  if new ~= expected then writes[#writes + 1] = { 'HSET', key, partition, new } end
end
if entry ~= '' then
  if unjoined > most_unjoined then return -1 end
  redis.call('HGET', LOG, head)
  local slowest_ms = tonumber(redis.call('ZRANGE', CLOCKS, 0, 0, 'WITHSCORES')[2]) or 0
  entry = entry .. struct.pack('<d', math.min(slowest_ms, event_ms))
  writes[#writes + 1] = { 'HSET', LOG, head, entry }
  writes[#writes + 1] = { 'HSET', STATE, 'head', head, 'unjoined_bytes', unjoined + #entry }
end
for partition, clock_ms in pairs(clocks) do
  local stored_ms = tonumber(redis.call('ZSCORE', CLOCKS, partition)) or -1
  if clock_ms > stored_ms or stored_ms > credible_ms then
    writes[#writes + 1] = { 'ZADD', CLOCKS, clock_ms, partition }
  end
end
for name, count in pairs(additions) do writes[#writes + 1] = { 'HINCRBY', STATE, name, count } end

for _, write in ipairs(writes) do
  if not redis.acl_check_cmd(unpack(write)) then
    return redis.error_reply('NOPERM this user may not run ' .. write[1] .. ' on ' .. write[2])
  end
end
for _, write in ipairs(writes) do redis.call(unpack(write)) end
return 1
