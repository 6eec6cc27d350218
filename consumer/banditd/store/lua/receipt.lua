-- Replaces an experiment's receipt and adds rows to its ledger, or does nothing at all.
--
-- KEYS     receipts, ledger
-- ARGV     experiment, the receipt that the caller saw ('' for none), the new one, rows
-- Returns  1, or 0 if the receipt is not the one that was seen

if (redis.call('HGET', KEYS[1], ARGV[1]) or '') ~= ARGV[2] then return 0 end
if not redis.acl_check_cmd('HSET', KEYS[1], ARGV[1], ARGV[3]) then
  return redis.error_reply('NOPERM this user may not run HSET on ' .. KEYS[1])
end
if ARGV[4] ~= '' then redis.call('APPEND', KEYS[2], ARGV[4]) end
redis.call('HSET', KEYS[1], ARGV[1], ARGV[3])
return 1
