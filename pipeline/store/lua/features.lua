#!lua flags=no-writes,allow-oom
-- Fails on a server whose Lua lacks something that the other scripts use: the flags on the first
-- line, or the functions below.
--
-- KEYS: any key, since some hosted servers refuse a script without one

assert(struct.pack and struct.unpack, 'there is no struct library')
assert(redis.set_repl and redis.REPL_NONE, 'there is no redis.set_repl')
return 1
