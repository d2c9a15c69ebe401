
-- Helpers for a lock's value, its group members and its wait queue.

local EXCLUSIVE, SHARED = '1', 's'

-- Returns the mode of a token or a lock value: the permit count as a string, or SHARED.
-- Returns nil for a value that another Redis client wrote.
local function parse_mode(text)
  return string.match(text, '^rl1:%w+:%d+:(%w+);')
end

-- Returns the token under which readers or permit holders own a lock as a group. Each of them has
-- an entry in the lock's members key.
local function build_group_token(mode)
  return 'rl1:group:0:' .. mode .. ';'
end

-- Returns the value of `lock_key`, false if the key does not exist, or '' if it is not a string.
local function read_lock_value(lock_key)
  local value = redis.pcall('GET', lock_key)
  if type(value) ~= 'table' then return value end
  if string.find(value.err, 'WRONGTYPE') then return '' end
  error(value)
end

-- Removes expired members, and sets both keys to expire with the last remaining lease. Deletes
-- `lock_key` if no member remains. Returns whether any member remains.
local function update_group_ttl(lock_key, members_key)
  redis.call('ZREMRANGEBYSCORE', members_key, '-inf', now_ms - 1)
  local last_lease_end_ms = redis.call('ZRANGE', members_key, -1, -1, 'WITHSCORES')[2]
  if not last_lease_end_ms then
    redis.call('DEL', lock_key)
    return false
  end
  local ttl_ms = math.max(last_lease_end_ms - now_ms, 1)
  redis.call('PEXPIRE', lock_key, ttl_ms)
  redis.call('PEXPIRE', members_key, ttl_ms)
  return true
end

-- Returns the unexpired entries of a wait queue, oldest first. `json` is the value of the queue
-- key or false. The stored field `lapses` is an entry's expiry time in Unix milliseconds.
local function parse_wait_queue(json)
  local entries = {}
  if not json then return entries end
  for _, entry in ipairs(cjson.decode(json)) do
    if entry.lapses > now_ms then entries[#entries + 1] = entry end
  end
  return entries
end
