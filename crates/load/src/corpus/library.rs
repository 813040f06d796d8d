//! The files of a corpus. A document or a signature is parsed once, however many threads ask for it.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
    sync::{Arc, OnceLock},
};

use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use troth_plan::{Finding, SourceFile, Span};

use super::{META, WORKFLOW_FILE, technique::Signature};
use crate::{
    ReadError, Reader, Snapshot, snapshot,
    yaml::{self, Node},
};

pub struct Corpus {
    root: PathBuf,
    /// With these, the disk is never looked at.
    pinned: Option<BTreeMap<String, String>>,
    snapshot: Mutex<Snapshot>,
    documents: Cache<Result<Arc<Document>, Box<Finding>>>,
    folders: Cache<Arc<BTreeSet<String>>>,
    signatures: Cache<Option<Arc<Signature>>>,
    orchestrator_reads: OnceLock<BTreeSet<String>>,
}

pub(super) struct Document {
    pub file: Arc<SourceFile>,
    pub root: Node,
    faults: Vec<Finding>,
}

impl Document {
    /// Starts with the faults of the YAML itself.
    pub(super) fn reader(&self) -> Reader {
        let reader = Reader::new(self.file.clone());
        self.faults.iter().for_each(|fault| reader.report(fault.clone()));
        reader
    }
}

struct Cache<T>(Mutex<FxHashMap<String, Arc<OnceLock<T>>>>);

impl<T: Clone> Cache<T> {
    fn new() -> Self {
        Self(Mutex::default())
    }

    fn get(&self, key: &str, make: impl FnOnce() -> T) -> T {
        let slot = self.0.lock().entry(key.to_owned()).or_default().clone();
        slot.get_or_init(make).clone()
    }
}

impl Corpus {
    pub fn open(snapshot: Snapshot) -> Self {
        Self {
            root: snapshot.root().to_owned(),
            pinned: None,
            snapshot: Mutex::new(snapshot),
            documents: Cache::new(),
            folders: Cache::new(),
            signatures: Cache::new(),
            orchestrator_reads: OnceLock::new(),
        }
    }

    pub fn pinned(mut pinned: crate::Pinned) -> Self {
        Self {
            pinned: Some(std::mem::take(&mut pinned.files)),
            ..Self::open(Snapshot::pinned(pinned))
        }
    }

    pub(super) fn sources(&self) -> troth_plan::Sources {
        self.snapshot.lock().sources()
    }

    /// The folders that hold a workflow.
    pub fn ids(&self) -> Vec<String> {
        self.list("")
            .iter()
            .filter(|name| self.exists(&format!("{name}/{WORKFLOW_FILE}")))
            .cloned()
            .collect()
    }

    /// Holds every YAML file that was read.
    pub fn into_snapshot(self) -> Snapshot {
        self.snapshot.into_inner()
    }

    pub(super) fn list(&self, folder: &str) -> Arc<BTreeSet<String>> {
        self.folders.get(folder, || {
            if let Some(files) = &self.pinned {
                let prefix = if folder.is_empty() { String::new() } else { format!("{folder}/") };
                let below = files
                    .range(prefix.clone()..)
                    .map_while(|(path, _)| path.strip_prefix(&prefix)?.split('/').next());
                return Arc::new(below.map(str::to_owned).collect());
            }
            let entries = self.root.join(folder).read_dir().into_iter().flatten().flatten();
            Arc::new(entries.filter_map(|entry| entry.file_name().into_string().ok()).collect())
        })
    }

    /// Answered from listings, since most lookups are for files that do not exist.
    pub(super) fn exists(&self, path: &str) -> bool {
        let mut prefixes = path.match_indices('/').map(|(end, _)| &path[..end]).chain([path]);
        prefixes.all(|prefix| {
            let (folder, name) = prefix.rsplit_once('/').unwrap_or(("", prefix));
            self.list(folder).contains(name)
        })
    }

    /// In the order of their numbers, as text.
    pub(super) fn activity_files(&self, workflow: &str) -> Vec<String> {
        let is_activity = |name: &&String| {
            let is_numbered = name.split_once('-').is_some_and(|(number, _)| {
                !number.is_empty() && number.bytes().all(|byte| byte.is_ascii_digit())
            });
            is_numbered && (name.ends_with(".yaml") || name.ends_with(".yml"))
        };
        let folder = format!("{workflow}/activities");
        self.list(&folder)
            .iter()
            .filter(is_activity)
            .map(|name| format!("{folder}/{name}"))
            .collect()
    }

    pub(super) fn document(&self, path: &str) -> Result<Arc<Document>, Box<Finding>> {
        self.documents.get(path, || {
            match self.text(path).and_then(|text| self.snapshot.lock().add(path, text)) {
                Ok(file) => {
                    let (root, faults) = yaml::parse(&file);
                    Ok(Arc::new(Document { file, root, faults }))
                }
                Err(error) => {
                    let span = self
                        .snapshot
                        .lock()
                        .add(path, String::new())
                        .map(|file| Span::top_of(file.id));
                    Err(Box::new(Finding::invalid(span.unwrap_or_default(), error.to_string())))
                }
            }
        })
    }

    /// `None` for a file that is absent or is no valid technique.
    pub(super) fn signature(&self, path: &str) -> Option<Arc<Signature>> {
        self.signatures.get(path, || {
            Signature::parse(&self.exists(path).then(|| self.text(path))?.ok()?).map(Arc::new)
        })
    }

    pub(super) fn text(&self, path: &str) -> Result<String, ReadError> {
        match &self.pinned {
            Some(files) => files
                .get(path)
                .cloned()
                .ok_or_else(|| ReadError::io(path, std::io::ErrorKind::NotFound.into())),
            None => snapshot::read_as(&self.root.join(path), path),
        }
    }

    /// Looks a fragment up as the workflow `home` names it.
    pub(super) fn fragment<T>(
        &self,
        home: &str,
        kind: &str,
        reference: &str,
        read: impl Fn(&Document, &Node) -> T,
    ) -> Option<T> {
        let (workflows, name) = reference
            .split_once("::")
            .map_or(([home, META], reference), |(only, name)| ([only, only], name));
        workflows.into_iter().find_map(|workflow| {
            let path = format!("{workflow}/{WORKFLOW_FILE}");
            let document = self.exists(&path).then(|| self.document(&path))?.ok()?;
            Some(read(&document, document.root.get("fragments")?.get(kind)?.get(name)?))
        })
    }

    /// The names that the orchestrating agent takes from every workflow.
    pub(super) fn orchestrator_reads(&self) -> &BTreeSet<String> {
        self.orchestrator_reads.get_or_init(|| {
            let files = self.list(&format!("{META}/techniques/workflow-engine"));
            let operations = files.iter().filter_map(|file| {
                self.compose(META, "", &format!("workflow-engine::{}", file.strip_suffix(".md")?))
            });
            let mut names: BTreeSet<_> =
                operations.flat_map(|signature| signature.inputs.into_keys()).collect();
            for document in
                self.activity_files(META).iter().filter_map(|path| self.document(path).ok())
            {
                let reads =
                    document.root.get("variables").and_then(|variables| variables.get("reads"));
                names.extend(
                    reads
                        .into_iter()
                        .flat_map(Node::items)
                        .filter_map(Node::as_str)
                        .map(str::to_owned),
                );
            }
            names
        })
    }
}
