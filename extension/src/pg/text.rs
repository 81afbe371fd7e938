//! Text between the database's encoding and UTF-8.

use std::ffi::{CStr, CString, c_char, c_int};

use datasync_schema::RawText;
use pgrx::{FromDatum, pg_sys};
use serde::Serialize;
use serde::de::DeserializeOwned;

pub const UTF8: c_int = pg_sys::pg_enc::PG_UTF8 as c_int;

fn convert(bytes: &[u8], with: unsafe fn(*const c_char, c_int, c_int) -> *mut c_char) -> Vec<u8> {
    if bytes.is_ascii() {
        return bytes.to_vec();
    }
    // SAFETY: the converter reads `len` bytes, and gives back its input or a new string that ends in a NUL.
    unsafe {
        let converted = with(bytes.as_ptr().cast(), bytes.len() as c_int, UTF8);
        if converted.cast_const() == bytes.as_ptr().cast() { bytes } else { CStr::from_ptr(converted).to_bytes() }
            .to_vec()
    }
}

pub fn from_server(bytes: &[u8]) -> String {
    String::from_utf8_lossy(&convert(bytes, pg_sys::pg_server_to_any)).into_owned()
}

/// Whether the database is in SQL_ASCII, and so stores any bytes.
fn is_unchecked() -> bool {
    // SAFETY: it only reads the backend's own state.
    unsafe { pg_sys::GetDatabaseEncoding() == pg_sys::pg_enc::PG_SQL_ASCII as c_int }
}

/// How to read the database's text, if that can have bytes which are no character.
pub fn raw_text() -> Option<RawText> {
    // SAFETY: these only read the backend's own state and the catalog, and an encoding's name is a static string.
    let (encoding, name, is_single_byte, converter) = unsafe {
        let encoding = pg_sys::GetDatabaseEncoding();
        let name = CStr::from_ptr(pg_sys::GetDatabaseEncodingName());
        let is_single_byte = pg_sys::pg_database_encoding_max_length() == 1;
        (encoding, name, is_single_byte, pg_sys::FindDefaultConversionProc(encoding, UTF8))
    };
    let character = |mut byte: u8| {
        let mut utf8 = [0; 8];
        // SAFETY: it reads one byte, and writes at most four and a NUL. For one without a character it writes only the NUL.
        unsafe {
            pg_sys::pg_do_encoding_conversion_buf(
                converter,
                encoding,
                UTF8,
                &raw mut byte,
                1,
                utf8.as_mut_ptr(),
                8,
                true,
            );
        }
        CStr::from_bytes_until_nul(&utf8).ok()?.to_str().ok()?.chars().next()
    };
    let has_characters = is_single_byte && converter != pg_sys::Oid::INVALID;
    RawText::of(&name.to_string_lossy(), has_characters.then(|| (128..=255).map(character).collect()))
}

/// For text that is only shown to people, in which a stray byte mustn't raise.
pub fn readable(bytes: &[u8]) -> String {
    if is_unchecked() { String::from_utf8_lossy(bytes).into_owned() } else { from_server(bytes) }
}

pub fn to_server(text: &str) -> Vec<u8> {
    convert(text.as_bytes(), pg_sys::pg_any_to_server)
}

pub fn to_c(text: &str) -> CString {
    CString::new(to_server(text)).expect("the server's text holds no NUL")
}

/// # Safety
/// `text` must be null or end in a NUL.
pub unsafe fn from_c(text: *const c_char) -> Option<String> {
    // SAFETY: as the caller promises.
    (!text.is_null()).then(|| from_server(unsafe { CStr::from_ptr(text) }.to_bytes()))
}

/// # Safety
/// `datum` must be a `text` or `json` value.
pub unsafe fn from_datum(datum: pg_sys::Datum) -> String {
    // SAFETY: these types are laid out as `bytea` is.
    from_server(unsafe { <&[u8]>::from_datum(datum, false) }.unwrap_or_default())
}

pub fn to_json(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("every map has keys that JSON can hold")
}

pub fn from_json<T: DeserializeOwned>(json: &str) -> T {
    serde_json::from_str(json)
        .unwrap_or_else(|error| super::report::internal(format!("the datasync catalog holds unreadable data: {error}")))
}
