//! Whether an immutable expression can give another value later, or in another session. IMMUTABLE is only a claim.

use crate::pg::{self, spi};

/// Anything that a user has made can be replaced or altered. Of what is built in, text search depends on dictionaries,
/// time zones on the server's tables, and the text of floats, bytes and XML on the session's settings.
const SQL: &str = r"
    WITH named AS (SELECT m[1] LIKE '%type%' AS is_type, unnest(string_to_array(m[2], ' '))::oid AS oid
                   FROM regexp_matches($1, ':(funcid|opnos?|\w*type|\w+_typeid) (?:\(o )?(\d+(?: \d+)*)', 'g') m)
    SELECT $1 LIKE '%{XMLEXPR %' OR EXISTS (
        SELECT FROM named LEFT JOIN pg_proc p ON p.oid = named.oid AND NOT is_type LEFT JOIN pg_type t ON t.oid = named.oid AND is_type
        WHERE named.oid >= 16384 OR proname IN ('timezone', 'date_trunc') AND 'timestamptz'::regtype = ANY (proargtypes::oid[] || prorettype)
           OR typname IN ('regconfig', 'regdictionary', 'xml')
           OR $1 LIKE '%{COERCEVIAIO %' AND (typname IN ('float4', 'float8', 'bytea') OR typcategory = 'G'))";

/// `tree` is the server's printout of the parsed expression.
pub fn is_possible(tree: &str) -> bool {
    pg::with_plain_output(|| spi::read(SQL, &[tree])).is_none_or(|answer| answer == "t")
}
