-- Tests the ACL permissions that locks require, and raises an error if one is missing.
-- Returns 1 if the client also has permission to publish, and 0 otherwise.
-- KEYS[1]: the fence counter. ARGV[1]: the client's notification channel.

redis.call('MGET', KEYS[1])
return type(redis.pcall('PUBLISH', ARGV[1], 'ping')) == 'number' and 1 or 0
