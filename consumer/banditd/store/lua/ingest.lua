-- Deduplicates, joins, counts and checkpoints one batch, or does nothing at all.
--
-- KEYS       state, clocks, units, offsets, then one ledger for each group
-- ARGV[1]    MessagePack: catalog revision, expiry cap in ms,
--              moves  {partition, expected checkpoint, new checkpoint, clock in ms},
--              groups {number of events, window in ms, skew in ms, tick in ms},
--              additions to counters
-- ARGV[2..]  the events, group by group, in columns: hash, id, the rest of an entry, cell, value
-- Returns    1, or 0 if the catalog or a checkpoint is not what the caller expects
--
-- An event has a cell if it is an impression and no other in the batch can share its bucket.
-- Lua has no rollback, so every write comes last.

local OFFSETS = KEYS[4]
local revision, cap_ms, moves, groups, additions = unpack(cmsgpack.unpack(ARGV[1]))

if tonumber(redis.call('HGET', STATE, 'revision')) ~= revision then return 0 end
for _, move in ipairs(moves) do
  if (redis.call('HGET', OFFSETS, move[1]) or '') ~= move[2] then return 0 end
end

local total = #ARGV[2] / 4
local function column(format, packed)
  return { unpack_at('<' .. string.rep(format, total), packed) }
end
local numbers, ids = column('I', ARGV[2]), column('c6', ARGV[3])
local events, cells = column('c12', ARGV[4]), column('d', ARGV[5])
for i = 1, total do
  local number = numbers[i] % (level * 2)
  numbers[i] = number < buckets and number or number - level
end
local stored = total > 0 and redis.call('HMGET', UNITS, unpack(numbers, 1, total))

local expiry = expiry_s(cap_ms)
local writes, written, merged = {}, 0, {}
local ledgers, done, added, expired = {}, 0, 0, 0
for g, group in ipairs(groups) do
  window, skew, tick, shown, rows = group[2], group[3], group[4], {}, {}
  for i = done + 1, done + group[1] do
    local bucket, id, cell = stored[i] or '', ids[i], cells[i]
    if cell >= 0 and not find(bucket, id, 1, true) then
      -- A new unit: most events. Its bucket is being rewritten, so the oldest expire cheaply.
      local from, size = 1, #bucket
      while from < size do
        local deadline, tag = unpack_at('<I4I2', bucket, from + ID_BYTES)
        if deadline >= expiry then break end
        if tag < NO_ARM then from, expired = from + ENTRY_BYTES, expired + 1
        else
          from = from + entry_bytes(bucket, from)
          forget(tag)
        end
      end
      bucket = (from > 1 and sub(bucket, from) or bucket) .. id .. events[i]
      shown[cell], added = (shown[cell] or 0) + 1, added + 1
    else
      local value = unpack_at('<d', ARGV[6], i * 8 - 7)
      bucket = merge(merged[numbers[i]] or bucket, id, events[i], value, expiry)
      if bucket then merged[numbers[i]] = bucket end
    end
    if bucket then
      writes[written + 1] = numbers[i]
      written = written + 2
      writes[written] = bucket
    end
  end
  done = done + group[1]
  local impressions = 0
  for cell, change in pairs(shown) do
    rows[#rows + 1] = pack('<ddddd', cell, change, 0, 0, 0)
    impressions = impressions + change
  end
  counters.impression = counters.impression + impressions
  ledgers[g] = table.concat(rows)
end
counters.units = counters.units + added - expired
for name, change in pairs(additions) do counters[name] = counters[name] + change end

if written > 0 then redis.call('HSET', UNITS, unpack(writes)) end
for g, ledger in ipairs(ledgers) do
  if ledger ~= '' then redis.call('APPEND', KEYS[4 + g], ledger) end
end
write_counters()
for _, move in ipairs(moves) do
  redis.call('HSET', OFFSETS, move[1], move[3])
  redis.call('ZADD', CLOCKS, 'GT', move[4], move[1])
end
return 1
