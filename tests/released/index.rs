//! Holds each release's README against its samples, and against the list of stored formats.

use std::fs;

use crate::released::{names, root};

/// The cells of each table's rows, without its head.
fn rows(text: &str) -> Vec<Vec<&str>> {
    let tables = text.split("\n\n").map(str::trim).filter(|block| block.starts_with('|'));
    let lines = tables.flat_map(|table| table.lines().skip(2));
    lines.map(|line| line.trim_matches('|').split('|').map(str::trim).collect()).collect()
}

#[test]
fn every_stored_format_has_released_samples() {
    let mut sampled = Vec::new();
    for release in names(&root()).iter().map(|name| root().join(name)).filter(|path| path.is_dir()) {
        let readme = fs::read_to_string(release.join("README.md")).unwrap();
        let mut listed = Vec::new();
        for row in rows(&readme) {
            let folder = row[1].trim_matches('`');
            listed.extend(row[2].split('`').skip(1).step_by(2).map(|name| format!("{folder}/{name}")));
            sampled.push(row[0].to_owned());
        }
        let mut present = Vec::new();
        for folder in names(&release).iter().filter(|name| *name != "README.md") {
            let files = names(&release.join(folder));
            present.extend(files.iter().map(|file| format!("{folder}/{}", file.trim_end_matches(".json"))));
        }
        for sample in listed.iter().chain(&present) {
            assert!(present.contains(sample), "{sample} is missing from {}", release.display());
            assert!(listed.contains(sample), "{sample} is not in the README of {}", release.display());
        }
    }

    let page = fs::read_to_string(root().join("../../docs/architecture.md")).unwrap();
    let section = page.split_once("\n## Stored formats\n").unwrap().1.split("\n## ").next().unwrap();
    let formats = rows(section);
    assert!(!formats.is_empty());
    for format in formats.iter().map(|row| row[0]) {
        // A link is relative to its own page, so only the words before it count.
        let words = format.split('[').next().unwrap();
        let is_same = |row: &String| row == format || words != format && row.starts_with(words);
        let is_unreleased = format.ends_with('†');
        assert!(
            sampled.iter().any(is_same) != is_unreleased,
            "it needs either a † or a row in a README in tests/released: {format}"
        );
    }
}
