//! `money` on a server whose currency has no cents.
//!
//! The type is a count of the smallest unit, and `lc_monetary` says where the point goes. The sidecar reads it under C,
//! which always has two digits, so ¥1,234 arrives as `$12.34`. A `money` column stores the same count again. Any other
//! gets the amount as a plain decimal.

/// The digits after the point under C.
pub const USUAL_DIGITS: u8 = 2;

/// Gives those of the session's default `lc_monetary`, which it sets until the end of the transaction.
pub const MONEY_DIGITS: &str = "SELECT scale(('0' || left(set_config('lc_monetary', NULL, true), 0))::money::numeric)";

/// `count` with a point before its last `digits`, and with `separator` between the thousands.
fn decimal(count: &str, digits: u8, separator: &str) -> String {
    let width = usize::from(digits) + 1;
    let padded = format!("{:0>width$}", count.trim_start_matches('0'));
    let (whole, fraction) = padded.split_at(padded.len() + 1 - width);
    let thousands: Vec<_> = whole.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).collect();
    format!("{}{}{fraction}", thousands.join(separator), if digits > 0 { "." } else { "" })
}

fn count(text: &str) -> String {
    text.chars().filter(char::is_ascii_digit).collect()
}

/// `text`, a value or an array as printed under C, with each amount as a decimal of so many `digits`.
pub fn rescaled(text: &str, digits: u8) -> String {
    let mut pieces = text.split('$');
    let mut rescaled = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let end = piece.find('.').map_or(piece.len(), |point| point + 1 + usize::from(USUAL_DIGITS));
        let (amount, rest) = piece.split_at_checked(end).unwrap_or((piece, ""));
        rescaled += &(decimal(&count(amount), digits, "") + rest);
    }
    rescaled
}

/// One [`rescaled`] amount as it is printed under C.
pub fn as_printed(amount: &str) -> String {
    format!("{}${}", if amount.starts_with('-') { "-" } else { "" }, decimal(&count(amount), USUAL_DIGITS, ","))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_amount_keeps_its_count_of_units() {
        for (printed, digits, amount) in
            [("$12.34", 0, "1234"), ("-$1,234.50", 0, "-123450"), ("$0.00", 0, "0"), ("$0.05", 3, "0.005")]
        {
            assert_eq!((rescaled(printed, digits), as_printed(amount)), (amount.into(), printed.into()));
        }
        assert_eq!(rescaled(r#"{$1.00,"-$1,000.00",NULL}"#, 0), r#"{100,"-100000",NULL}"#);
    }
}
