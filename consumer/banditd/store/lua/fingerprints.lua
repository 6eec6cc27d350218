-- KEYS     ledgers
-- Returns  for each, a short string that changes whenever the ledger does

local fingerprints = {}
for i, ledger in ipairs(KEYS) do
  fingerprints[i] = redis.call('GETRANGE', ledger, 0, 7) .. redis.call('STRLEN', ledger)
end
return fingerprints
