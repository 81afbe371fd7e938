-- The functions that columns have as defaults.

CREATE OR REPLACE FUNCTION datasync._home() RETURNS text LANGUAGE c STABLE AS 'MODULE_PATHNAME', 'home_wrapper';
COMMENT ON FUNCTION datasync._home IS 'Internal: identifies this very database. A standby has the same, and a restored dump or a copy another';

CREATE OR REPLACE FUNCTION datasync._role() RETURNS text LANGUAGE sql STABLE
RETURN CASE current_setting('role') WHEN 'none' THEN session_user::text ELSE current_setting('role') END;
COMMENT ON FUNCTION datasync._role IS 'Internal: the role that the session acts as';
