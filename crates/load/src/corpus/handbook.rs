//! A corpus's YAML as its agents read it, with fragments expanded.

use troth_plan::{Activity, Definition, Map, Value, value};

use super::{Corpus, WORKFLOW_FILE};

/// One activity's file.
pub struct Chapter {
    /// The workflow in which its techniques are looked up.
    pub home: String,
    pub artifact_prefix: String,
    /// Every step in it has an `id`.
    pub document: Map,
}

impl Chapter {
    /// In document order, each with whether it runs whatever the variables hold.
    pub fn steps(&self) -> Vec<(&Value, bool)> {
        fn collect<'a>(
            steps: Option<&'a Value>,
            is_certain: bool,
            all: &mut Vec<(&'a Value, bool)>,
        ) {
            for step in steps.and_then(Value::as_array).into_iter().flatten() {
                all.push((
                    step,
                    is_certain && step.get("when").or(step.get("condition")).is_none(),
                ));
                collect(step.get("steps"), false, all);
            }
        }
        let mut all = Vec::new();
        collect(self.document.get("steps"), true, &mut all);
        all
    }

    pub fn technique_of(step: &Value) -> Option<&str> {
        step.get("technique").and_then(|bound| bound.get("name").unwrap_or(bound).as_str())
    }
}

impl Corpus {
    /// A workflow's own file, with each rule in `rules` as text.
    pub fn front_page(&self, id: &str) -> Map {
        let mut page = self
            .document(&format!("{id}/{WORKFLOW_FILE}"))
            .map(|document| value::into_map(document.root.to_value()))
            .unwrap_or_default();
        let expand = |rule: Value| match rule
            .get("ref")
            .and_then(Value::as_str)
            .and_then(|name| self.fragment(id, "rules", name, |_, node| node.to_value()))
        {
            Some(Value::Array(rules)) => rules,
            other => vec![other.unwrap_or(rule)],
        };
        for bucket in page
            .get_mut("rules")
            .and_then(Value::as_object_mut)
            .into_iter()
            .flat_map(Map::values_mut)
            .filter_map(Value::as_array_mut)
        {
            *bucket = bucket.drain(..).flat_map(expand).collect();
        }
        page
    }

    /// `definition` is one that this corpus gave.
    pub fn chapter(&self, definition: &Definition, activity: &Activity) -> Option<Chapter> {
        let path = &definition.sources.get(activity.span.file)?.path;
        let (home, name) = (path.split('/').next()?, path.rsplit('/').next()?);
        let mut document = value::into_map(self.document(path).ok()?.root.to_value());
        document.shift_remove("$schema");
        self.expand(home, document.get_mut("steps"));
        Some(Chapter {
            home: home.to_owned(),
            artifact_prefix: name.chars().take_while(char::is_ascii_digit).collect(),
            document,
        })
    }

    fn expand(&self, home: &str, steps: Option<&mut Value>) {
        for step in steps.and_then(Value::as_array_mut).into_iter().flatten() {
            let implied = Chapter::technique_of(step)
                .and_then(|reference| reference.rsplit("::").next())
                .map(Value::from);
            let Some(step) = step.as_object_mut() else { continue };
            step.retain(|_, field| !field.is_null());
            implied.into_iter().for_each(|id| _ = step.entry("id").or_insert(id));
            if let Some(Value::String(name)) = step.shift_remove("ref") {
                step.extend(
                    self.fragment(home, "checkpoints", &name, |_, node| {
                        value::into_map(node.to_value())
                    })
                    .unwrap_or_default(),
                );
            }
            self.expand(home, step.get_mut("steps"));
        }
    }
}
