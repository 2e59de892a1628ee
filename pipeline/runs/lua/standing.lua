#!lua flags=no-writes
-- Reads the latest event together with the owner's lease.
-- Returns {id, term, event, owner, 1 if the lease has run out, 1 if this term has had its last
-- event, the owner's home}, or nil if there is no such run.
--
-- KEYS: run, latest

--#include guard

local id, term, owner, until_ms, closed, home = unpack(
  redis.call('HMGET', KEYS[1], 'id', 'term', 'owner', 'owner_until_ms', 'closed', 'home'))
if not id then
  return nil
end
local lapsed = now_ms() > tonumber(until_ms or 0)
return {id, tonumber(term), redis.call('GET', KEYS[2]), owner, lapsed and 1 or 0,
  closed and 1 or 0, home}
