//! What we put before the user's `log_line_prefix`, to learn whose line it is.
//!
//! A client chooses its role's and its database's names, and PostgreSQL prints them unescaped. So each part ends with
//! [`END`], which is too long for a name. No message can hold a header, since a tab follows each of its newlines.

/// 64 tildes. A name has 63 bytes at most.
pub const END: &str = "~~~~~~~~~~~~~~~~~~~~~~~~~~~~~~~~~~~~~~~~~~~~~~~~~~~~~~~~~~~~~~~~\n";
/// The errors about a startup packet. They come before PostgreSQL cuts the names in it to 63 bytes.
const BAD_STARTUP: [&str; 3] = ["08P01", "22023", "28000"];

/// The last [`END`] is there only for a session, whose prefix can hold a client's text too.
pub fn line_prefix(users: &str) -> String {
    // PostgreSQL ignores an unfinished escape at the end. It would swallow our `%q`.
    let unpadded = users.trim_end_matches(|c: char| c.is_ascii_digit());
    let unpadded = unpadded.strip_suffix('-').unwrap_or(unpadded);
    let percents = unpadded.len() - unpadded.trim_end_matches('%').len();
    let users = if percents % 2 == 1 { &unpadded[..unpadded.len() - 1] } else { users };
    format!("{END}%e %h %v %u{END}%d{END}{users}%q{END}")
}

/// The header's first part.
pub struct Origin<'a> {
    pub sqlstate: &'a str,
    pub is_session: bool,
    has_transaction_id: bool,
    pub role: &'a str,
}

impl<'a> Origin<'a> {
    pub fn parse(text: &'a str) -> Self {
        let mut words = text.splitn(4, ' ');
        let [sqlstate, host, virtual_id, role] = std::array::from_fn(|_| words.next().unwrap_or_default());
        Self { sqlstate, is_session: !host.is_empty(), has_transaction_id: !virtual_id.is_empty(), role }
    }

    pub fn may_have_long_names(&self) -> bool {
        self.is_session && !self.has_transaction_id && BAD_STARTUP.contains(&self.sqlstate)
    }
}

/// A role or a database, if there is one.
pub fn name(text: &str) -> Option<String> {
    (!["", "[unknown]"].contains(&text)).then(|| text.to_owned())
}
