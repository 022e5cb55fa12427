//! `--fix`: replaces the bytes of each quantity, and no others.

use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::io::Write;

use anyhow::{Context, Result, ensure};
use pgkeel_common::quantity::{self, Rewrite, Step};

use super::report::Fixed;
use crate::manifest::{Document, FileError, ManifestFile, Node, Span, is_plain_text};

pub struct FixedFile {
    pub bytes: Vec<u8>,
    /// Read from those bytes.
    pub documents: Vec<Document>,
    pub fixed: Vec<Fixed>,
    /// Quantities that cannot change alone.
    pub left: Vec<FileError>,
}

/// Fails unless the new text reads as the old one does, but for the quantities.
pub fn rewrite(source: &ManifestFile, documents: Vec<Document>) -> Result<FixedFile> {
    let wanted: Vec<_> = documents.iter().map(rewrites).collect();
    // Through anchors, one span may give several values. It can change only if all of them should.
    let mut others: HashMap<Span, usize> = HashMap::new();
    for span in documents.iter().flat_map(|document| document.node.spans()) {
        *others.entry(span).or_default() += 1;
    }
    for span in wanted.iter().flatten().flat_map(|(_, spans)| spans) {
        others.entry(span.clone()).and_modify(|count| *count -= 1);
    }

    let (mut edits, mut fixed, mut left) = (BTreeMap::new(), Vec::new(), Vec::new());
    let mut expected = Vec::new();
    for (document, wanted) in documents.iter().zip(wanted) {
        let mut value = document.value.clone();
        for (Rewrite { place, old, new }, spans) in wanted {
            let (file, field) = (source.name(), place.field());
            let line = document.line(&field);
            let Some(span) = spans.into_iter().find(|span| others.get(span) == Some(&0)) else {
                let message = format!(
                    "{field}: cannot be fixed, because another field shares its anchor, or it has a tag or is a \
                     block. Write {new:?} by hand."
                );
                left.push(FileError { file, line: Some(line), message });
                continue;
            };
            edits.insert(span.start, (span.end, spell(source, &span, &new)));
            let slot = value.pointer_mut(&format!("/spec{}", place.pointer()));
            *slot.context("a quantity cannot be found")? = new.as_str().into();
            fixed.push(Fixed { file, line, field, from: old, to: new });
        }
        expected.push(value);
    }
    if edits.is_empty() {
        return Ok(FixedFile { bytes: source.bytes.clone(), documents, fixed, left });
    }

    ensure!(
        source.encode(&source.text) == source.bytes,
        "it has bytes that are not valid text, which a rewrite would lose. Save it as UTF-8"
    );
    let bytes = source.encode(&splice(&source.text, edits).context("two quantities overlap")?);
    let documents = ManifestFile::new(&source.path, bytes.clone()).documents().ok();
    let documents = documents
        .filter(|documents| documents.iter().map(|document| &document.value).eq(&expected))
        .context("rewriting its quantities would change something else. Edit them by hand")?;
    Ok(FixedFile { bytes, documents, fixed, left })
}

fn rewrites(document: &Document) -> Vec<(Rewrite, Vec<Span>)> {
    if !document.is_ours() || document.kind() != "PgCluster" {
        return Vec::new();
    }
    let spec = document.node.child(&Step::Key("spec".into()));
    let with_spans = |rewrite: Rewrite| {
        let node = spec.and_then(|spec| rewrite.place.0.iter().try_fold(spec, Node::child));
        (rewrite, node.map(Node::spans).unwrap_or_default())
    };
    quantity::rewrites(&document.value["spec"]).into_iter().map(with_spans).collect()
}

/// Quotes stay as they were, and are added where the text would be read as a number.
fn spell(source: &ManifestFile, span: &Span, quantity: &str) -> String {
    let quote = match source.text.as_bytes().get(span.start) {
        Some(b'\'') => "'",
        Some(b'"') => "\"",
        _ if source.starts_as_json() || !is_plain_text(quantity) => "\"",
        _ => "",
    };
    format!("{quote}{quantity}{quote}")
}

/// `edits` maps each start to its end and its new text.
fn splice(text: &str, edits: BTreeMap<usize, (usize, String)>) -> Option<String> {
    let (mut spliced, mut done) = (String::new(), 0);
    for (start, (end, new)) in edits {
        spliced.push_str(text.get(done..start)?);
        spliced.push_str(&new);
        done = end;
    }
    spliced.push_str(text.get(done..)?);
    Some(spliced)
}

/// Whatever fails, the file is either the old one or the new one. A symbolic link stays a link.
pub fn replace(source: &ManifestFile, bytes: &[u8]) -> Result<()> {
    let path = fs::canonicalize(&source.path).ok().filter(|path| path.is_file());
    let path = path.context("it is not a regular file. Pipe it in with -f - instead")?;
    let old = fs::metadata(&path)?;
    let directory = path.parent().context("it is in no folder")?;
    let mut new = tempfile::NamedTempFile::new_in(directory).context("cannot write in its folder")?;
    new.write_all(bytes)?;
    #[cfg(unix)]
    {
        use std::os::unix::fs::{MetadataExt, fchown};
        fchown(new.as_file(), Some(old.uid()), Some(old.gid())).context("cannot keep its owner")?;
    }
    new.as_file().set_permissions(old.permissions())?;
    new.as_file().sync_all()?;
    ensure!(fs::read(&path)? == source.bytes, "something else changed it meanwhile. Run this again");
    new.persist(&path).context("cannot replace it")?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;

    const HEAD: &str = "apiVersion: pgkeel.dev/v1\nkind: PgCluster\nspec:\n";

    /// The spec afterwards, and the lines of what was left.
    fn fix(spec: &str) -> (String, Vec<usize>) {
        let source = ManifestFile::new(Path::new("a.yaml"), format!("{HEAD}{spec}").into_bytes());
        let outcome = rewrite(&source, source.documents().unwrap()).unwrap();
        let text = String::from_utf8(outcome.bytes).unwrap();
        (text[HEAD.len()..].to_owned(), outcome.left.iter().filter_map(|fault| fault.line).collect())
    }

    #[test]
    fn quotes_stay_and_are_added_only_where_a_number_would_be_read() {
        let old = "  resources: {requests: {cpu: 0.5, a: '1024Mi' }, limits: {cpu: 2, a: \"1.5Gi\"}} # é\n";
        let new =
            "  resources: {requests: {cpu: 500m, a: '1Gi' }, limits: {cpu: \"2\", a: \"1536Mi\"}} # é\n";
        assert_eq!(fix(old), (new.to_owned(), vec![]));
        assert_eq!(fix(new), (new.to_owned(), vec![]));
    }

    #[test]
    fn an_anchor_that_only_quantities_use_is_fixed_where_it_is_defined() {
        let spec =
            |cpu: &str| format!("  resources:\n    requests: &r {{cpu: &c {cpu}}}\n    limits: {{<<: *r}}\n");
        assert_eq!(fix(&spec("0.5")), (spec("500m"), vec![]));
    }

    #[test]
    fn a_field_that_shares_an_anchor_with_a_quantity_keeps_its_meaning() {
        let spec = |cpu: &str| format!("  replicas: &n 2\n  resources: {{limits: {{cpu: {cpu}}}}}\n");
        assert_eq!(fix(&spec("*n")), (spec("\"2\""), vec![]));

        let spec = |size: &str| {
            format!("  storage: {{size: {size}}}\n  resources: {{limits: {{cpu: &n 2}}}}\n  replicas: *n\n")
        };
        assert_eq!(fix(&spec("1024Mi")), (spec("1Gi"), vec![5]));
    }

    #[test]
    fn bytes_that_are_not_text_are_never_rewritten() {
        let bytes = [HEAD.as_bytes(), b"  storage: {size: 1024Mi} # \xe9\n".as_slice()].concat();
        let source = ManifestFile::new(Path::new("a.yaml"), bytes);
        let error = rewrite(&source, source.documents().unwrap()).err().unwrap();
        assert!(error.to_string().contains("Save it as UTF-8"), "{error}");
    }
}
