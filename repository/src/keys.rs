//! Encrypts and decrypts objects with age. An object keeps its name, and its first bytes tell which kind it is.

use std::{
    cell::RefCell,
    collections::HashSet,
    io::{self, BufRead, BufReader, Cursor, Read, Write},
    sync::Arc,
};

use age::{DecryptError, Decryptor, EncryptError, Encryptor, stream::StreamWriter};
use age_core::format::{FileKey, Stanza};
use bytes::Bytes;
use pgkeel_common::encryption::{Encryption, Identity, Recipient, short};

use crate::{Error, Result, mapped::MappedBuffer};

const MAGIC: &[u8] = b"age-encryption.org/";
/// A header does not say whom it is for, so a wrong key would look like an altered header. This stanza names a
/// recipient. Other programs skip it, and the header's MAC covers it.
const RECIPIENT_STANZA: &str = "pgkeel-recipient";
/// age's own.
const CHUNK_BYTES: usize = 64 << 10;

/// The default encrypts nothing, and reads only plain objects.
#[derive(Clone, Default)]
pub struct Keys {
    identities: Arc<[Identity]>,
    recipients: Arc<[NamedRecipient]>,
}

impl Keys {
    pub(crate) fn new(keys: &Encryption) -> Result<Self> {
        let invalid = |_| Error::Unavailable("the repository's keys are not valid. Correct them".to_owned());
        let identities = keys.identities.iter().map(|text| text.parse().map_err(invalid));
        let recipients = keys.recipients.iter().map(|text| text.parse().map(NamedRecipient).map_err(invalid));
        Ok(Self {
            identities: identities.collect::<Result<_>>()?,
            recipients: recipients.collect::<Result<_>>()?,
        })
    }

    /// The public keys that new objects are encrypted to, sorted. Without any, they are plain.
    pub fn recipients(&self) -> Vec<String> {
        self.recipients.iter().map(|recipient| recipient.0.to_string()).collect()
    }

    /// It blocks, and so do the writes.
    pub fn encrypt<W: Write>(&self, output: W) -> io::Result<Encrypting<W>> {
        if self.recipients.is_empty() {
            return Ok(Encrypting::Plain(output));
        }
        let encryptor = Encryptor::with_recipients(self.recipients.iter().map(|it| it as _));
        Ok(Encrypting::Age(Box::new(encryptor.map_err(io::Error::other)?.wrap_output(output)?)))
    }

    /// Blocks.
    pub(crate) fn encrypt_all(&self, content: Bytes) -> Result<Bytes> {
        if self.recipients.is_empty() {
            return Ok(content);
        }
        let encrypt = || {
            let mut output = self.encrypt(MappedBuffer::with_capacity(content.len() + CHUNK_BYTES)?)?;
            output.write_all(&content)?;
            output.finish()
        };
        encrypt().map(Bytes::from).map_err(Error::interrupted)
    }

    /// Reads the header, so it blocks. A plain object passes through. An error that holds no [`Error`] is damage.
    pub(crate) fn decrypt<'a>(
        &self,
        object: &str,
        mut stored: impl BufRead + Send + 'a,
    ) -> io::Result<Box<dyn BufRead + Send + 'a>> {
        let mut start = Vec::new();
        stored.by_ref().take(MAGIC.len() as u64).read_to_end(&mut start)?;
        let (is_encrypted, stored) = (start == MAGIC, Cursor::new(start).chain(stored));
        if !is_encrypted {
            return Ok(Box::new(stored));
        }
        let named = RecipientNames::default();
        let identities = self.identities.iter().map(Identity::as_age).chain([&named as _]);
        match Decryptor::new_buffered(stored).and_then(|header| header.decrypt(identities)) {
            Ok(content) => Ok(Box::new(BufReader::with_capacity(CHUNK_BYTES, content))),
            Err(DecryptError::Io(error)) => Err(error),
            Err(DecryptError::NoMatchingKeys) if !self.holds_any(&named.0.borrow()) => {
                Err(io::Error::other(self.missing(object, &named.0.borrow())))
            }
            Err(_) => Err(io::Error::other("its encryption header has been altered")),
        }
    }

    /// Blocks.
    pub(crate) fn decrypt_all(&self, object: &str, stored: Bytes) -> Result<Bytes> {
        if !stored.starts_with(MAGIC) {
            return Ok(stored);
        }
        let mut content = Vec::with_capacity(stored.len());
        let read = self.decrypt(object, &stored[..]).and_then(|mut reader| reader.read_to_end(&mut content));
        read.map(|_| content.into()).map_err(|error| Error::of_read(object, &error))
    }

    /// Whether what is encrypted to `recipients` can be read.
    pub fn holds_any(&self, recipients: &[String]) -> bool {
        let mut held = self.identities.iter().map(|identity| identity.recipient().to_string());
        held.any(|held| recipients.iter().any(|recipient| short(recipient) == short(&held)))
    }

    /// The error for what is encrypted to `recipients`, none of which we hold.
    pub fn missing(&self, object: &str, recipients: &[String]) -> Error {
        let to = listed(recipients);
        let object = object.to_owned();
        if self.identities.is_empty() { Error::NoKey { object, to } } else { Error::WrongKey { object, to } }
    }
}

/// For a message.
pub(crate) fn listed(recipients: &[String]) -> String {
    let recipients: Vec<_> = recipients.iter().map(|recipient| short(recipient)).take(3).collect();
    if recipients.is_empty() { "an age key".to_owned() } else { recipients.join(" and ") }
}

/// What is written is incomplete until [`Self::finish`].
pub enum Encrypting<W> {
    Plain(W),
    Age(Box<StreamWriter<W>>),
}

impl<W: Write> Encrypting<W> {
    pub fn finish(self) -> io::Result<W> {
        match self {
            Self::Plain(output) => Ok(output),
            Self::Age(stream) => stream.finish(),
        }
    }
}

impl<W: Write> Write for Encrypting<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match self {
            Self::Plain(output) => output.write(bytes),
            Self::Age(stream) => stream.write(bytes),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        match self {
            Self::Plain(output) => output.flush(),
            Self::Age(stream) => stream.flush(),
        }
    }
}

/// Adds a [`RECIPIENT_STANZA`] to the recipient's own.
struct NamedRecipient(Recipient);

impl age::Recipient for NamedRecipient {
    fn wrap_file_key(
        &self,
        key: &FileKey,
    ) -> std::result::Result<(Vec<Stanza>, HashSet<String>), EncryptError> {
        let (mut stanzas, labels) = self.0.as_age().wrap_file_key(key)?;
        let args = vec![short(&self.0.to_string()).to_owned()];
        stanzas.push(Stanza { tag: RECIPIENT_STANZA.to_owned(), args, body: Vec::new() });
        Ok((stanzas, labels))
    }
}

/// Collects each [`RECIPIENT_STANZA`]. age shows stanzas only to identities.
#[derive(Default)]
struct RecipientNames(RefCell<Vec<String>>);

impl age::Identity for RecipientNames {
    fn unwrap_stanza(&self, stanza: &Stanza) -> Option<std::result::Result<FileKey, DecryptError>> {
        if stanza.tag == RECIPIENT_STANZA {
            self.0.borrow_mut().extend(stanza.args.first().cloned());
        }
        None
    }
}
