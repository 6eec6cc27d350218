-- KEYS     ledgers
-- Returns  for each, a short string that changes whenever the ledger does

local marks = {}
for i, ledger in ipairs(KEYS) do
  marks[i] = redis.call('GETRANGE', ledger, 0, 7) .. redis.call('STRLEN', ledger)
end
return marks
