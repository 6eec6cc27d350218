-- Deduplicates, joins, counts and checkpoints one batch, or does nothing at all.
--
-- KEYS     state, clocks, units, offsets, then one ledger for each group
-- ARGV[1]  MessagePack: catalog revision, expiry cap in ms,
--            moves  {partition, expected checkpoint, new checkpoint, clock in ms},
--            groups {number of events, window in ms, skew in ms, tick in ms}, additions to counters
-- ARGV[2]  the events, group by group, as laid out in store/ingest.py
-- Returns  1, or 0 if the catalog or a checkpoint is not what the caller expects
--
-- Lua has no rollback, so every write comes last.

local OFFSETS = KEYS[4]
local EVENT_BYTES = 38
local MAX_CONVERSIONS = 32

local revision, cap_ms, moves, groups, additions = unpack(cmsgpack.unpack(ARGV[1]))
local events = ARGV[2]

if tonumber(redis.call('HGET', STATE, 'revision')) ~= revision then return 0 end
for _, move in ipairs(moves) do
  if (redis.call('HGET', OFFSETS, move[1]) or '') ~= move[2] then return 0 end
end

local expiry = expiry_s(cap_ms)
local window, skew, tick -- of the group in hand
local shown, rows -- its impressions by cell, and its ledger rows

-- The unit in hand. Its counts depend on this state alone, never on the order of arrival.
local arm, shown_at, count
local times, values = {}, {}

local function own_cell()
  return (shown_at - shown_at % tick) * ARMS + arm
end

-- Adds (sign 1) or withdraws (sign -1) the outcomes of the unit's conversions.
-- Returns the position of the one that counts.
local function judge(sign)
  local counted
  for i = 1, count do
    local outcome
    if arm == NO_ARM then outcome = 'waiting'
    elseif times[i] < shown_at - skew then outcome = 'unmatched'
    elseif times[i] > shown_at + window then outcome = 'late'
    elseif counted then outcome = 'duplicate'
    else
      outcome, counted = 'conversion', i
      local value = values[i]
      rows[#rows + 1] =
        pack('<ddddd', own_cell(), 0, sign, sign * value, sign * value * value)
    end
    counters[outcome] = counters[outcome] + sign
  end
  return counted
end

local function show(sign)
  local cell = own_cell()
  shown[cell] = (shown[cell] or 0) + sign
end

-- Each of these two merges one event into the unit, and returns whether that changed it.

local function merge_impression(new_arm, time)
  if arm ~= NO_ARM then
    local outcome = new_arm == arm and 'duplicate' or 'conflict'
    counters[outcome] = counters[outcome] + 1
    if time >= shown_at then return false end
    show(-1)
  end
  judge(-1)
  arm, shown_at = new_arm, time
  show(1)
  judge(1)
  return true
end

local function merge_conversion(time, value)
  local place = 1
  while place <= count and (times[place] < time or times[place] == time and values[place] < value) do
    place = place + 1
  end
  if place <= count and times[place] == time and values[place] == value then
    counters.duplicate = counters.duplicate + 1
    return false
  end
  judge(-1)
  for i = count, place, -1 do times[i + 1], values[i + 1] = times[i], values[i] end
  times[place], values[place], count = time, value, count + 1
  local counted = judge(1)
  if count > MAX_CONVERSIONS then
    count = count - 1
    if counted ~= 1 then -- the oldest goes, unless it is the one that counts
      for i = 1, count do times[i], values[i] = times[i + 1], values[i + 1] end
    end
    if arm == NO_ARM then
      counters.waiting, counters.unmatched = counters.waiting - 1, counters.unmatched + 1
    end
  end
  return true
end

-- Everything but a new unit's impression. Returns the bucket, or nil if it has not changed.
local function merge(bucket, id, event_at)
  local deadline, new_arm, time, _, value = unpack_at('<I4I2I6dd', events, event_at + 10)
  local from, to, size, kept_until = 1, 1, #bucket, 0
  arm, shown_at, count = NO_ARM, 0, 0
  while from <= size do
    local other, old_deadline, tag, old_time = unpack_at('<c6I4I2I6', bucket, from)
    to = from + entry_bytes(tag)
    if other == id then
      if old_deadline < expiry then
        forget(tag)
      else
        kept_until, arm, shown_at, count = old_deadline, tag % ARMS, old_time, floor(tag / ARMS)
        local at = from + ENTRY_BYTES
        for i = 1, count do times[i], values[i], at = unpack_at('<I6d', bucket, at) end
      end
      break
    end
    from = to
  end
  -- A trial's life starts at its impression. Were conversions to extend it, those who convert
  -- would be slower than others to come back as new trials.
  if arm ~= NO_ARM or deadline < kept_until then deadline = kept_until end

  local changed
  if new_arm == NO_ARM then changed = merge_conversion(time, value)
  else changed = merge_impression(new_arm, time) end
  if not changed then return nil end

  if kept_until == 0 then counters.units = counters.units + 1 end
  local entry = pack('<c6I4I2I6', id, deadline, arm + ARMS * count, shown_at)
  for i = 1, count do entry = entry .. pack('<I6d', times[i], values[i]) end
  if deadline == kept_until then return sub(bucket, 1, from - 1) .. entry .. sub(bucket, to) end
  return sub(bucket, 1, from - 1) .. sub(bucket, to) .. entry
end

local numbers, ids, entries, cells = {}, {}, {}, {}
for i = 1, #events / EVENT_BYTES do
  local hash
  hash, ids[i], entries[i], cells[i] = unpack_at('<I4c6c12d', events, (i - 1) * EVENT_BYTES + 1)
  local number = hash % (level * 2)
  numbers[i] = number < buckets and number or number - level
end
local stored = numbers[1] and redis.call('HMGET', UNITS, unpack(numbers))

local find = string.find
local writes, places, written = {}, {}, 0 -- arguments for HSET, and each bucket's place in them
local ledgers, done, fresh = {}, 0, 0
for g, group in ipairs(groups) do
  window, skew, tick, shown, rows = group[2], group[3], group[4], {}, {}
  for i = done + 1, done + group[1] do
    local number, id, cell = numbers[i], ids[i], cells[i]
    local place = places[number]
    local bucket = place and writes[place] or stored[i] or ''
    if cell >= 0 and not find(bucket, id, 1, true) then
      -- The bucket is being rewritten anyway, so this is the cheapest time to expire its oldest.
      local from, size = 1, #bucket
      while from <= size do
        local deadline, tag = unpack_at('<I4I2', bucket, from + 6)
        if deadline >= expiry then break end
        forget(tag)
        from = from + entry_bytes(tag)
      end
      bucket = (from > 1 and sub(bucket, from) or bucket) .. id .. entries[i]
      shown[cell] = (shown[cell] or 0) + 1
      fresh = fresh + 1
    else
      bucket = merge(bucket, id, (i - 1) * EVENT_BYTES + 1)
    end
    if bucket then
      if not place then
        written = written + 2
        place, places[number], writes[written - 1] = written, written, number
      end
      writes[place] = bucket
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
counters.units = counters.units + fresh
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
