
-- Renews leases. It declares no key that may be absent, so it keeps working while a slot migrates.
--
-- KEYS: each operation's lock, and after it the members key if it is a group's.
-- ARGV: who we are, then each operation's token, seat and lease.
-- Returns the operations whose lease is gone.

local gone, key = {}, 0
for op = 1, (#ARGV - 1) / 3 do
  local token, seat, lease = ARGV[3 * op - 1], ARGV[3 * op], ARGV[3 * op + 1]
  local mode = parse_mode(token)
  key = key + 1
  local lock, held = KEYS[key], false
  if mode == EXCLUSIVE then
    held = is_owned_by(read_lock_value(lock), token)
    if held then redis.call('PEXPIRE', lock, lease) end
  else
    key = key + 1
    local members, member = KEYS[key], token .. seat .. ' ' .. ARGV[1]
    held = is_owned_by(read_lock_value(lock), build_group_token(mode))
      and tonumber(redis.call('ZSCORE', members, member) or 0) >= now_ms
    if held then
      redis.call('ZREM', members, '') -- a first write that is allowed when out of memory
      redis.call('ZADD', members, now_ms + lease, member)
      update_group_ttl(lock, members)
    end
  end
  if not held then gone[#gone + 1] = op end
end
return gone
