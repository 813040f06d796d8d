//! A corpus, and the versions of its workflows that runs have pinned.

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
    sync::{Arc, Weak},
};

use parking_lot::Mutex;
use troth_analysis::Examined;
use troth_ledger::Blob;
use troth_load::{
    ReadError, Snapshot,
    corpus::{self, Corpus},
};
use troth_plan::{Definition, Digest, suggest};
use troth_runtime::{Error, Result};

/// A corpus on disk.
pub(crate) struct Library {
    pub root: PathBuf,
    /// Those in use, by digest.
    editions: Mutex<HashMap<Digest, Weak<Edition>>>,
}

/// One workflow as a run pins it, with the techniques and resources that its agents read.
pub(crate) struct Edition {
    pub corpus: Corpus,
    pub definition: Definition,
}

impl Library {
    pub(crate) fn at(path: &Path) -> Result<Self> {
        path.metadata().map_err(|cause| ReadError::io(path, cause))?;
        let (root, _) = corpus::locate(path).ok_or_else(|| Error::Usage(format!("`{}` is not a workflow-server corpus: no folder in it has a `workflow.yaml` and `activities`", path.display())))?;
        Ok(Self { root, editions: Mutex::default() })
    }

    /// The files as they are now.
    pub(crate) fn live(&self) -> Corpus {
        Corpus::open(Snapshot::live(&self.root))
    }

    pub(crate) fn edition(&self, id: &str) -> Result<Arc<Edition>> {
        self.pin(id).map(|(edition, _)| edition)
    }

    /// Why a workflow does not load, if it does not.
    pub(crate) fn fault(&self, corpus: &Corpus, id: &str) -> Option<String> {
        self.load(corpus, id).err().map(|error| error.to_string())
    }

    pub(crate) fn pin(&self, id: &str) -> Result<(Arc<Edition>, Blob)> {
        let live = self.live();
        let ids = live.ids();
        if !ids.iter().any(|known| known == id) {
            return Err(Error::Usage(format!(
                "there is no workflow `{id}` ({})",
                suggest::instead(id, ids)
            )));
        }
        let pinned = live.pin(id)?;
        let blob = Blob::new(pinned.to_bytes());
        Ok((self.open(&blob.digest, || Ok(pinned))?, blob))
    }

    /// Loads it, unless a session has it open.
    pub(crate) fn open(
        &self,
        digest: &Digest,
        pinned: impl FnOnce() -> Result<troth_load::Pinned>,
    ) -> Result<Arc<Edition>> {
        let mut editions = self.editions.lock();
        if let Some(known) = editions.get(digest).and_then(Weak::upgrade) {
            return Ok(known);
        }
        let pinned = pinned()?;
        let (entry, corpus) = (pinned.entry.clone(), Corpus::pinned(pinned));
        let edition = Arc::new(Edition { definition: self.load(&corpus, &entry)?, corpus });
        editions.insert(digest.to_owned(), Arc::downgrade(&edition));
        Ok(edition)
    }

    fn load(&self, corpus: &Corpus, id: &str) -> Result<Definition> {
        let troth_load::Loaded { definition, findings } = corpus.definition(id);
        let examined =
            Examined { root: self.root.clone(), sources: definition.sources.clone(), findings };
        if examined.errors().next().is_some() { Err(examined.into()) } else { Ok(definition) }
    }
}
