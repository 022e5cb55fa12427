//! Shortens an error. Its subject comes first and its cause last, so the middle goes.

const GAP: &str = " ... ";

/// At most `bytes` long.
pub fn excerpt(text: &str, bytes: usize) -> String {
    if text.len() <= bytes {
        return text.to_owned();
    }
    let half = bytes.saturating_sub(GAP.len()) / 2;
    let (start, end) = (text.floor_char_boundary(half), text.ceil_char_boundary(text.len() - half));
    format!("{}{GAP}{}", &text[..start], &text[end..])
}

/// Short enough for a report, which then cuts nothing more.
pub fn for_report(text: &str) -> String {
    excerpt(text, 1024)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_ends_stay_whatever_lies_between() {
        let told = for_report(&format!("cannot write {}: No space left on device", "€".repeat(9000)));
        assert!(told.len() <= 1024 && told.starts_with("cannot write €") && told.ends_with("left on device"));
        assert_eq!(for_report("short"), "short");
    }
}
