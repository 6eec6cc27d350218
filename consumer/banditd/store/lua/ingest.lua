-- Deduplicates, joins, counts and checkpoints one batch, or does nothing at all.
--
-- KEYS       state, clocks, deadlines, offsets; then, for each family, its tables and ledgers
-- ARGV[1]    MessagePack: catalog revision, expiry cap in ms, the batch's arrival in ms,
--              moves     {partition, expected checkpoint, new checkpoint, clock in ms},
--              families  {memory in ms, number of events, number of groups},
--              additions to counters
-- ARGV[2..5] the events, group by group, in columns: unit, event, cell, value
-- ARGV[6]    four doubles for each group: number of events, window, skew, tick
-- Returns    1, or 0 if the catalog or a checkpoint is not what the caller expects
--
-- A group is an experiment. A family is the experiments that remember units equally long.
-- An event has a cell if it is an impression, and its unit's only event in the batch.
-- Lua has no rollback, so every write comes last.

local OFFSETS = KEYS[4]
local RING, TABLES = 3, 4
local revision, cap_ms, arrived_ms, moves, families, additions = unpack(cmsgpack.unpack(ARGV[1]))

if tonumber(redis.call('HGET', STATE, 'revision')) ~= revision then return 0 end
for _, move in ipairs(moves) do
  if (redis.call('HGET', OFFSETS, move[1]) or '') ~= move[2] then return 0 end
end

local function column(format, packed)
  return { unpack_at('<' .. string.rep(format, #packed / 8), packed) }
end
local units, events, cells = column('c8', ARGV[2]), column('c8', ARGV[3]), column('d', ARGV[4])
local watermark = watermark_ms(cap_ms)
local writes, ledgers, appended = {}, {}, {}
local done, key, next_group = 0, 4, 1 -- positions in the events, KEYS and ARGV[6]

-- Any table is safe; the choice only decides how soon memory comes back. Tables in the ring take
-- turns, one memory long each. The last takes what is read far ahead of the slowest partition.
local function home_for(deadline, memory)
  local turn = math.floor(deadline / memory)
  return turn < math.floor(watermark / memory) + RING and turn % RING + 1 or TABLES
end

local function open_table(name, count)
  local deadline = tonumber(redis.call('ZSCORE', DEADLINES, name))
  local found = deadline and redis.call('HMGET', name, unpack(units, done + 1, done + count))
  return { name = name, deadline = deadline, found = found or {}, set = {}, gone = {} }
end

local function count_family(memory, count, groups)
  local tables, first, deadline = {}, done, arrived_ms + memory
  for t = 1, TABLES do tables[t] = open_table(KEYS[key + t], count) end
  key = key + TABLES
  local home = tables[home_for(deadline, memory)]
  local merged, holders = {}, {} -- units that this batch has changed, and their tables

  local function count_in_full(i)
    local unit = units[i]
    local stored, holder = merged[unit], holders[unit]
    for t = 1, TABLES do
      if stored then break end
      holder, stored = tables[t], tables[t].found[i - first]
    end
    local changed, waited, waits = merge(stored, events[i], (unpack_at('<d', ARGV[5], i * 8 - 7)))
    if not changed then return end
    if not stored then holder = home end
    if waited > 0 then
      counters[waiting_in(holder.name)] = counters[waiting_in(holder.name)] - waited
      -- A trial's life starts at its impression. Were later conversions to extend it, those who
      -- convert would be slower than others to come back as new trials.
      if holder ~= home and holder.deadline < deadline then
        holder.gone[#holder.gone + 1], holder = unit, home
      end
    end
    if waits > 0 then
      counters[waiting_in(holder.name)] = counters[waiting_in(holder.name)] + waits
    end
    merged[unit], holders[unit] = changed, holder
  end

  local a, b, c, d = tables[1].found, tables[2].found, tables[3].found, tables[4].found
  local set, size = home.set, 0
  for _ = 1, groups do
    local length
    length, window, skew, tick, next_group = unpack_at('<dddd', ARGV[6], next_group)
    for i = done + 1, done + length do
      local cell, j = cells[i], i - first
      if cell < 0 or a[j] or b[j] or c[j] or d[j] then
        count_in_full(i)
      else -- a new unit's impression, as most events are
        set[size + 1] = units[i]
        size = size + 2
        set[size] = events[i]
        shown[cell] = (shown[cell] or 0) + 1
      end
    end
    done, key = done + length, key + 1
    local added = take_rows()
    if added ~= '' then ledgers[#ledgers + 1], appended[#appended + 1] = KEYS[key], added end
  end

  for unit, changed in pairs(merged) do
    local into = holders[unit].set
    into[#into + 1] = unit
    into[#into + 1] = changed
  end
  for _, each in ipairs(tables) do
    if each.set[1] then writes[#writes + 1] = { 'HSET', each.name, each.set } end
    if each.gone[1] then writes[#writes + 1] = { 'HDEL', each.name, each.gone } end
  end
  if set[1] then writes[#writes + 1] = { 'ZADD', DEADLINES, { 'GT', deadline, home.name } } end
end

for _, family in ipairs(families) do count_family(unpack(family)) end
for name, change in pairs(additions) do counters[name] = counters[name] + change end

for _, write in ipairs(writes) do redis.call(write[1], write[2], unpack(write[3])) end
for i, ledger in ipairs(ledgers) do redis.call('APPEND', ledger, appended[i]) end
for name, change in pairs(counters) do
  if change ~= 0 then redis.call('HINCRBY', STATE, name, change) end
end
for _, move in ipairs(moves) do
  redis.call('HSET', OFFSETS, move[1], move[3])
  redis.call('ZADD', CLOCKS, 'GT', move[4], move[1])
end
return 1
