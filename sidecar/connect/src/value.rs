//! A parameter that is already in its binary form, so that sending it needs no copy.

use bytes::{Bytes, BytesMut};
use tokio_postgres::types::{IsNull, ToSql, Type, to_sql_checked};

#[derive(Clone, Debug)]
pub struct Value {
    pub ty: Type,
    /// `None` is NULL.
    pub bytes: Option<Bytes>,
}

impl Value {
    pub fn new(ty: Type, bytes: impl AsRef<[u8]>) -> Self {
        Self { ty, bytes: Some(Bytes::copy_from_slice(bytes.as_ref())) }
    }
}

impl ToSql for Value {
    fn to_sql(&self, _: &Type, out: &mut BytesMut) -> Result<IsNull, Box<dyn std::error::Error + Sync + Send>> {
        let Some(bytes) = &self.bytes else { return Ok(IsNull::Yes) };
        out.extend_from_slice(bytes);
        Ok(IsNull::No)
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    to_sql_checked!();
}
