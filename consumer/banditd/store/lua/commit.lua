-- Makes all of an owner's writes and renews its token, or does nothing at all.
--
-- KEYS     state, then every other key that is checked or written
-- ARGV[1]  MessagePack: the token expected; the new one;
--            checks {place in KEYS, field, the first 32 bytes that it must hold};
--            writes {command, place in KEYS, arguments...}
-- ARGV[2+] the arguments that are bytes, which Redis cannot unpack. Each is `true` in its write
-- Returns  the token that is stored afterwards, so a call whose reply was lost can be sent again
--
-- Lua has no rollback, so every key is read, and every right checked, before the first write.

local expected_token, new_token, checks, writes = unpack(cmsgpack.unpack(ARGV[1]))

local token = redis.call('HGET', KEYS[1], 'token') or ''
if token ~= expected_token then return token end
for _, check in ipairs(checks) do
  local place, field, expected = unpack(check)
  if (redis.call('HGET', KEYS[place], field) or ''):sub(1, 32) ~= expected then return token end
end

table.insert(writes, 1, { 'HSET', 1, 'token', new_token })
local next_bytes = 2
for _, write in ipairs(writes) do
  local command, key = write[1], KEYS[write[2]]
  write[2] = key
  for i = 3, #write do
    if write[i] == true then write[i], next_bytes = ARGV[next_bytes], next_bytes + 1 end
  end
  if not redis.acl_check_cmd(unpack(write)) then
    return redis.error_reply('NOPERM this user may not run ' .. command .. ' on ' .. key)
  end
  if command == 'APPEND' then redis.call('STRLEN', key) end
  if command:sub(1, 1) == 'H' then redis.call('HGET', key, '') end
end
for _, write in ipairs(writes) do redis.call(unpack(write)) end
return new_token
