
-- Reads the status of one lock or job, or force-releases a lock.
--
-- KEYS: the lock, its wait queue, its members and its tick record.
-- ARGV: the operation ('lock', 'job' or 'release'). 'release' is followed by the expected lock
--       value, the prefix of the clients' channels and the lock's key without the prefix.
-- Returns a `LockRow` or nil for 'lock' and a `JobRow` or nil for 'job' (see status.rs). For
-- 'release', returns 1 if it deleted the lock and 0 otherwise.

local lock_key, queue_key, members_key, tick_key = KEYS[1], KEYS[2], KEYS[3], KEYS[4]
local operation = ARGV[1]
local value = read_lock_value(lock_key)
local is_group = value and string.find(value, '^rl1:group:')

local function get_unexpired_members()
  return is_group and redis.call('ZRANGEBYSCORE', members_key, now_ms, '+inf') or {}
end

if operation == 'lock' then
  return value and {
    value, redis.call('PTTL', lock_key), get_unexpired_members(),
    #parse_wait_queue(redis.call('GET', queue_key)),
  }
end

if operation == 'job' then
  local record = parse_tick_record(redis.call('GET', tick_key))
  if not record.tick_ms then return false end
  -- A runner that crashed recorded no outcome, and its token does not own the lock any more.
  if record.outcome == 'running' and not is_owned_by(value, record.token) then
    record.outcome = 'unfinished'
  end
  local runner, zone, schedule = string.match(record.details, '^(.-)\n(.-)\n(.*)')
  return {
    now_ms, record.tick_ms, runner, record.outcome, tonumber(record.duration_ms) or false,
    record.is_rerun and 1 or 0, schedule, zone,
  }
end

-- 'release' applies only to the owner of `expected_value`, so that a retried request does not
-- release the next holder. Only the token is compared, because a retried acquire rewrites the rest
-- of the value. The value of a group, or of a lock retained for `min_hold`, has serial 0. Its token
-- is not unique, so the whole value is compared.
local expected_value, channel_prefix, unprefixed_key = ARGV[2], ARGV[3], ARGV[4]
local expected_owner = string.match(expected_value, '^rl1:%w+:[1-9]%d*:%w+;') or expected_value
if not is_owned_by(value, expected_owner) then return 0 end
local is_notified = {}
for _, holder in ipairs(is_group and get_unexpired_members() or { value }) do
  local client_id = string.match(holder, '^rl1:(%w+):')
  if not is_notified[client_id] then
    redis.pcall('PUBLISH', channel_prefix .. client_id, 'check ' .. unprefixed_key)
  end
  is_notified[client_id] = true
end
redis.call('DEL', lock_key, members_key)
return 1
