-- Makes all of an owner's writes and renews its token, or does nothing at all.
--
-- KEYS     state, then every other key that is checked or written
-- ARGV     the token expected; the new one; the number of checks; for each, a place in KEYS, a
--          field, and the first 32 bytes that it must hold; then for each write, the number of
--          its arguments, a command, a place in KEYS, and the arguments
-- Returns  the token that is stored afterwards, so a call whose reply was lost can be sent again
--
-- Lua has no rollback, so every key is read, and every right checked, before the first write.

local token = redis.call('HGET', KEYS[1], 'token') or ''
if token ~= ARGV[1] then return token end
local at = 4
for _ = 1, tonumber(ARGV[3]) do
  local found = redis.call('HGET', KEYS[tonumber(ARGV[at])], ARGV[at + 1]) or ''
  if found:sub(1, 32) ~= ARGV[at + 2] then return token end
  at = at + 3
end

local writes = { { 'HSET', KEYS[1], 'token', ARGV[2] } }
while at <= #ARGV do
  local last, command, key = at + 2 + tonumber(ARGV[at]), ARGV[at + 1], KEYS[tonumber(ARGV[at + 2])]
  writes[#writes + 1] = { command, key, unpack(ARGV, at + 3, last) }
  at = last + 1
end
for _, write in ipairs(writes) do
  local command, key = write[1], write[2]
  if not redis.acl_check_cmd(unpack(write)) then
    return redis.error_reply('NOPERM this user may not run ' .. command .. ' on ' .. key)
  end
  if command == 'APPEND' then redis.call('STRLEN', key) end
  if command:sub(1, 1) == 'H' then redis.call('HGET', key, '') end
end
for _, write in ipairs(writes) do redis.call(unpack(write)) end
return ARGV[2]
