-- Definitions that all lock, timer, inspection and expiry scripts share.
-- docs/architecture.md describes the keys and their values.

local server_time = redis.call('TIME')
local now_us = server_time[1] * 1000000 + server_time[2]
local now_ms = math.floor(now_us / 1000)

-- Returns the fence after `last_fence`, the value of the fence key or false. `now_us` is a lower
-- bound, so fences keep increasing if Redis loses that key.
local function get_next_fence(last_fence)
  return math.max((tonumber(last_fence) or 0) + 1, now_us)
end

-- Returns whether the lock value `value` starts with `token`, which identifies its owner.
-- A token has the form 'rl1:<client>:<serial>:<mode>;'.
local function is_owned_by(value, token)
  return value and string.find(value, token, 1, true) == 1
end
