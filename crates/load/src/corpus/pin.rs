//! What a run of a corpus workflow keeps, and the definition that comes of it.

use std::{collections::BTreeMap, sync::Arc};

use troth_plan::{Definition, Finding, Rule, limits::DEFINITION_BYTES};

use super::{Corpus, META};
use crate::{Loaded, Pinned, ReadError};

impl Corpus {
    /// The workflow's folder, the shared library, and each folder that their YAML names.
    pub fn pin(&self, id: &str) -> Result<Pinned, ReadError> {
        let (mut files, mut bytes) = (BTreeMap::new(), 0);
        let mut others: Vec<_> = self
            .list("")
            .iter()
            .filter(|name| ![id, META].contains(&name.as_str()) && !name.starts_with('.'))
            .cloned()
            .collect();
        let mut folders = vec![id.to_owned()];
        folders.extend((id != META).then(|| META.to_owned()));
        while let Some(folder) = folders.pop() {
            for path in self
                .list(&folder)
                .iter()
                .filter(|name| !name.starts_with('.') && *name != "README.md")
                .map(|name| format!("{folder}/{name}"))
            {
                let is_yaml = path.ends_with(".yaml") || path.ends_with(".yml");
                if !is_yaml && !path.ends_with(".md") {
                    folders.extend((path.matches('/').count() < 16).then_some(path));
                    continue;
                }
                // Loading reports a file that is needed and missing.
                let Ok(text) = self.text(&path) else { continue };
                bytes += text.len();
                if bytes > DEFINITION_BYTES {
                    return Err(ReadError::DefinitionTooLarge(path));
                }
                let is_named = |other: &mut String| {
                    is_yaml
                        && ["/", "::"].iter().any(|mark| text.contains(&format!("{other}{mark}")))
                };
                folders.extend(others.extract_if(.., is_named));
                files.insert(path, text);
            }
        }
        Ok(Pinned { entry: id.to_owned(), files, is_corpus: true, language: Default::default() })
    }

    /// An error among the findings means that the workflow does not load.
    pub fn definition(&self, id: &str) -> Loaded {
        let (plan, mut findings) = self.workflow(id);
        let variables = plan.variables();
        for (name, declared, _) in plan.declarations() {
            if let Some(aspect) =
                variables.get(name.as_str()).and_then(|first| first.difference(declared))
            {
                findings.push(Finding::new(
                    Rule::ConflictingDeclaration,
                    declared.span,
                    format!("two declarations of `{name}` disagree about its {aspect}"),
                ));
            }
        }
        Loaded {
            definition: Definition {
                plan: Arc::new(plan),
                project: Arc::default(),
                sources: self.sources(),
            },
            findings,
        }
    }
}
