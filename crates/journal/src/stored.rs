//! State that outlives runs, kept as documents in the ledger's database.

use serde::{Serialize, de::DeserializeOwned};
use troth_ledger::Document;
pub use troth_ledger::Which;

use crate::{Error, Ledger, Result};

pub trait Storable: Serialize + DeserializeOwned {
    const KIND: &str;

    /// What documents of this kind are listed by.
    fn group(&self) -> String {
        String::new()
    }
}

/// A document as it was read. Saving it fails if another process has saved it since.
pub struct Stored<T> {
    pub key: String,
    version: u64,
    pub value: T,
}

impl<T: Storable> Stored<T> {
    pub fn new(key: String, value: T) -> Self {
        Self { key, version: 0, value }
    }

    pub fn find(ledger: &Ledger, key: &str) -> Result<Option<Self>> {
        ledger.store.document(T::KIND, key)?.map(Self::read).transpose()
    }

    /// Oldest first.
    pub fn all(ledger: &Ledger, group: Option<&str>) -> Result<Vec<Self>> {
        Self::some(ledger, group.map_or(Which::All, Which::Group))
    }

    pub fn some(ledger: &Ledger, which: Which<'_>) -> Result<Vec<Self>> {
        ledger.store.documents(T::KIND, which)?.into_iter().map(Self::read).collect()
    }

    /// Holds only a page of them at a time.
    pub fn each(ledger: &Ledger, mut take: impl FnMut(Self) -> Result<()>) -> Result<()> {
        let mut last = String::new();
        loop {
            let page = Self::some(ledger, Which::After { key: &last, most: 128 })?;
            let Some(end) = page.last() else { return Ok(()) };
            last.clone_from(&end.key);
            page.into_iter().try_for_each(&mut take)?;
        }
    }

    pub fn save(&mut self, ledger: &Ledger) -> Result<()> {
        let body = serde_json::json!(self.value).to_string();
        if let Err(error) = serde_json::from_str::<T>(&body) {
            return Err(Error::Usage(format!("the ledger cannot keep this {}: {error}", T::KIND)));
        }
        ledger.store.put_document(
            T::KIND,
            &Document {
                key: self.key.clone(),
                group: self.value.group(),
                version: self.version,
                body,
            },
        )?;
        self.version += 1;
        Ok(())
    }

    pub fn remove(self, ledger: &Ledger) -> Result<()> {
        Ok(ledger.store.remove_document(T::KIND, &self.key)?)
    }

    /// Changes the document, or a new one, again each time that another process saves it first.
    pub fn update(
        ledger: &Ledger,
        key: &str,
        mut change: impl FnMut(&mut T) -> Result<()>,
    ) -> Result<()>
    where
        T: Default,
    {
        loop {
            let mut stored =
                Self::find(ledger, key)?.unwrap_or_else(|| Self::new(key.to_owned(), T::default()));
            change(&mut stored.value)?;
            match stored.save(ledger) {
                Err(error) if error.is_conflict() => {}
                result => return result,
            }
        }
    }

    /// Saves, unless another process has got there first.
    pub fn save_once(mut self, ledger: &Ledger) -> Result<()> {
        self.save(ledger).or_else(|error| if error.is_conflict() { Ok(()) } else { Err(error) })
    }

    fn read(Document { key, version, body, .. }: Document) -> Result<Self> {
        let value = serde_json::from_str(&body).map_err(|error| {
            Error::Setup(format!("the stored {} `{key}` cannot be read: {error}", T::KIND))
        })?;
        Ok(Self { key, version, value })
    }
}

impl Storable for troth_gate::Token {
    const KIND: &str = "token";

    fn group(&self) -> String {
        self.id.clone()
    }
}
