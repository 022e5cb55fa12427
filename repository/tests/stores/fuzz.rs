//! Damaged keys and objects. `make fuzz` raises `PROPTEST_CASES`.
#![allow(deprecated, reason = "classic keys are the usual ones")]

use std::fs;

use age::{secrecy::ExposeSecret, x25519};
use pgkeel_common::encryption::{Encryption, Identity, Recipient};
use pgkeel_repository::Error;
use proptest::{collection::vec, prelude::*, sample::Index};

use crate::{MIB, encryption::Folder, open, read, segment, wal};

/// A place, how many bytes are removed there, and what is put in.
type Edit = (Index, usize, Vec<u8>);

fn edits() -> impl Strategy<Value = Vec<Edit>> {
    let words =
        prop::sample::select(vec!["\n", "\r\n", "-> ", "--- ", "-> scrypt a 99\n", "#", "\u{feff}", "age1"]);
    vec((any::<Index>(), 0..9_usize, prop_oneof![vec(any::<u8>(), 0..9), words.prop_map(Vec::from)]), 1..4)
}

fn edited(mut bytes: Vec<u8>, edits: Vec<Edit>) -> Vec<u8> {
    for (place, removed, put) in edits {
        let at = place.index(bytes.len() + 1);
        bytes.splice(at..bytes.len().min(at + removed), put);
    }
    bytes
}

proptest! {
    #[test]
    fn no_key_panics_or_is_quoted(in_file in edits(), in_recipient in edits()) {
        let key = x25519::Identity::generate();
        let (secret, public) = (key.to_string().expose_secret().to_owned(), key.to_public().to_string());
        let file = edited(format!("# public key: {public}\n{secret}\n").into(), in_file);
        match Identity::read_all(&file) {
            Ok(found) => prop_assert_eq!(found[0].recipient().to_string(), public.clone()),
            Err(message) => prop_assert!(!message.contains(&secret[30..40])),
        }
        if let Ok(found) = String::from_utf8_lossy(&edited(public.clone().into(), in_recipient)).parse::<Recipient>() {
            prop_assert_eq!(found.to_string(), public);
        }
    }

    #[test]
    fn a_changed_object_is_never_read_as_data(edits in edits()) {
        let (folder, identity) = (Folder::new(), Identity::Classic(x25519::Identity::generate()));
        let location = folder.location(Encryption::new(&[identity], &[]).ok());
        tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
            let archive = open(&location).await.unwrap();
            archive.put_wal(wal(1), vec![0; MIB]).await.unwrap();
            let stored = fs::read(folder.segment(1)).unwrap();
            let changed = edited(stored.clone(), edits);
            fs::write(folder.segment(1), &changed).unwrap();
            match read(archive.download_wal(segment(1)).await).await {
                Ok(content) => assert!(changed == stored && content == vec![0; MIB]),
                // Only with both the stanza and its name changed does it look like another's.
                Err(error) => assert!(matches!(error, Error::Damaged { .. } | Error::WrongKey { .. }), "{error}"),
            }
        });
    }
}
