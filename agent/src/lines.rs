//! Reads a binary's output, of which a line may have any length.

use pgkeel_common::conditions::shortened;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, BufReader},
    net::unix::pipe,
};

const LINE_BYTES: usize = 800;

/// Both ends of each line.
pub struct Lines(BufReader<pipe::Receiver>);

impl Lines {
    pub fn of(output: pipe::Receiver) -> Self {
        Self(BufReader::new(output))
    }

    pub async fn next(&mut self) -> Option<String> {
        let mut line = Vec::new();
        while line.last() != Some(&b'\n')
            && (&mut self.0)
                .take(LINE_BYTES as u64)
                .read_until(b'\n', &mut line)
                .await
                .is_ok_and(|bytes| bytes > 0)
        {
            if line.len() > 2 * LINE_BYTES {
                line.drain(LINE_BYTES..line.len() - LINE_BYTES);
            }
        }
        (!line.is_empty()).then(|| shortened(String::from_utf8_lossy(&line).trim(), LINE_BYTES))
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::AsyncWriteExt;

    use super::*;

    #[tokio::test]
    async fn a_long_line_keeps_its_cause() {
        let (mut program, output) = pipe::pipe().unwrap();
        let printed =
            format!("ERROR:  could not open \"{}\": No space left on device\nnext", "x".repeat(9000));
        program.write_all(printed.as_bytes()).await.unwrap();
        drop(program);
        let mut lines = Lines::of(output);
        let line = lines.next().await.unwrap();
        assert!(
            line.len() <= LINE_BYTES && line.starts_with("ERROR:") && line.ends_with("on device"),
            "{line}"
        );
        assert_eq!((lines.next().await.as_deref(), lines.next().await), (Some("next"), None));
    }
}
