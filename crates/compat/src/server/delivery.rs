//! What agents are given to read. Each gets what it needs first, can fetch all the rest, and is
//! not sent again what it holds.

use std::collections::{BTreeSet, HashSet};

use serde_json::json;
use troth_load::corpus::{Chapter, Corpus, META, Technique};
use troth_plan::{
    Declaration, Map, Value,
    digest::{sha256, short},
    suggest, value,
};
use troth_runtime::{Error, Result};

use super::{Open, Reply, items, text, tools::Args};

const ORCHESTRATOR_GUIDANCE: [&str; 9] = [
    "workflow-engine::workflow-orchestrator",
    "workflow-engine::dispatch-activity",
    "workflow-engine::evaluate-transition",
    "workflow-engine::commit-and-persist",
    "workflow-engine::handle-sub-workflow",
    "workflow-engine::compose-prompt",
    "workflow-engine::present-checkpoint-to-user",
    "workflow-engine::respond-checkpoint",
    "agent-conduct",
];
/// It links to the rest of a worker's guidance, each part at the point where it is needed.
const WORKER_GUIDANCE: [&str; 2] = ["workflow-engine::activity-worker", "agent-conduct"];
/// Techniques are inlined until a reply is about 10,000 tokens. Many later steps are never reached.
const REPLY_CHARACTERS: usize = 40_000;
const ACTIVITIES_IN_BATCH: usize = 3;
const NOTE: &str = "For a technique step that is not in `step_techniques`, call `get_technique` with its `step_id` when you reach it. \
    Each link and each `from` is a `resource_id` for `get_resource`. `delivery: unchanged` marks text that you were given under that `content_hash`.";

/// What one agent's context has been given.
#[derive(Clone, Default)]
pub(super) struct Holdings {
    hashes: HashSet<String>,
    activities: BTreeSet<String>,
    characters: usize,
}

/// One reply in the making.
#[derive(Clone, Default)]
struct Parcel {
    /// The hashes of what need not be sent: held already, or earlier in this reply.
    known: HashSet<String>,
}

impl Parcel {
    fn pack(&mut self, from: &str, content: Value) -> Value {
        let hash = short(&sha256(content.to_string())).to_owned();
        let mut packed = value::into_map(if self.known.insert(hash.clone()) {
            content
        } else {
            json!({ "from": from, "delivery": "unchanged" })
        });
        packed.insert("content_hash".into(), hash.into());
        packed.into()
    }

    fn technique(&mut self, Technique { own, inherited }: &Technique) -> Map {
        let mut packed = value::into_map(self.pack(&own.from, json!(own)));
        if !inherited.is_empty() {
            packed.insert(
                "inherits".into(),
                inherited.iter().map(|layer| self.pack(&layer.from, json!(layer))).collect(),
            );
        }
        packed
    }

    fn guidance<'r>(
        &mut self,
        corpus: &Corpus,
        references: impl Iterator<Item = (&'r str, &'r str)>,
    ) -> Map {
        let mut packed = Map::new();
        for (home, reference) in references {
            if !packed.contains_key(reference)
                && let Some(technique) = corpus.guidance(home, reference)
            {
                packed.insert(reference.to_owned(), self.technique(&technique).into());
            }
        }
        packed
    }
}

fn strings<'a>(page: &'a Map, key: &str, bucket: &str) -> impl Iterator<Item = &'a str> + use<'a> {
    items(page.get(key).and_then(|buckets| buckets.get(bucket))).iter().filter_map(Value::as_str)
}

fn declaration((name, declared): (&str, &Declaration)) -> Value {
    let mut fields = value::into_map(
        json!({ "name": name, "type": declared.ty.name(), "description": declared.description, "defaultValue": declared.default }),
    );
    fields.retain(|_, field| !field.is_null());
    fields.into()
}

impl Open<'_> {
    pub(super) fn get_workflow(&self) -> Result<Reply> {
        let (edition, workflow) =
            (&self.session.edition, self.session.run().start.workflow.as_str());
        let (corpus, plan) = (&edition.corpus, &edition.definition.plan);
        let mut page = corpus.front_page(workflow);
        let listed =
            strings(&page, "techniques", "workflow").map(|reference| (workflow, reference));
        let guidance = Parcel::default().guidance(
            corpus,
            listed.chain(ORCHESTRATOR_GUIDANCE.map(|reference| (META, reference))),
        );
        let rules: Value = strings(&page, "rules", "workflow")
            .chain(strings(&page, "rules", "universal"))
            .collect();
        let stub = |activity: &troth_plan::Activity| {
            let chapter = corpus.chapter(&edition.definition, activity)?;
            let required =
                chapter.document.get("required").is_none_or(|required| *required != false);
            Some(
                json!({ "id": activity.name, "name": activity.description, "required": required, "artifactPrefix": chapter.artifact_prefix, "next": plan.moves_from(Some(activity)) }),
            )
        };
        page.retain(|key, _| {
            ["id", "version", "title", "description", "initialActivity"].contains(&key.as_str())
        });
        page.extend(value::into_map(json!({
            "rules": rules,
            "variables": plan.variables().into_iter().map(declaration).collect::<Value>(),
            "activities": plan.activities.values().filter_map(stub).collect::<Value>(),
            "planning_folder_path": self.planning_folder()?,
            "session_index": self.session.index,
        })));
        let note = "When no transition follows the last activity, call `next_activity` with `__terminal__`, which stores its writes and completes the run. Each link is a `resource_id` for `get_resource`.";
        Ok(Reply::in_two_parts(json!({ "techniques": guidance, "note": note }), page.into()))
    }

    pub(super) fn get_activity(&mut self, args: &Args) -> Result<Reply> {
        let (chapter, run, agent) = (self.chapter()?, self.session.run(), self.agent(args));
        let Some(activity) = run.activity() else {
            return Err(Error::Denied("there is no current activity".to_owned()));
        };
        let (held, tokens) = (
            self.holdings.get(&agent).cloned().unwrap_or_default(),
            args.count("context_tokens").unwrap_or_default(),
        );
        let (is_worker, budget) =
            (agent != self.session.settings.agent, tokens.saturating_mul(14) / 10);
        let has_room = |activities: usize, characters: usize| {
            !is_worker || (activities < ACTIVITIES_IN_BATCH && characters <= budget)
        };
        if !held.activities.is_empty()
            && !held.activities.contains(&activity.name)
            && !has_room(held.activities.len(), held.characters)
        {
            return Err(Error::Denied(format!(
                "the batch of `{agent}` is full; dispatch `{}` to a fresh worker with a new `agent_id`",
                activity.name
            )));
        }

        let (corpus, workflow) = (&self.session.edition.corpus, run.start.workflow.as_str());
        let (page, mut parcel) = (corpus.front_page(workflow), self.parcel(args, false));
        let listed =
            strings(&page, "techniques", "activity").map(|reference| (workflow, reference));
        let own = items(chapter.document.get("techniques"))
            .iter()
            .filter_map(Value::as_str)
            .map(|reference| (chapter.home.as_str(), reference));
        let guidance = parcel.guidance(
            corpus,
            WORKER_GUIDANCE.map(|reference| (META, reference)).into_iter().chain(listed).chain(own),
        );

        let techniques: Vec<_> = chapter
            .steps()
            .into_iter()
            .filter_map(|(step, is_certain)| {
                Some((step, is_certain, self.technique(&chapter, step)?))
            })
            .collect();
        let artifacts: Map = techniques
            .iter()
            .flat_map(|(.., technique)| technique.artifacts())
            .map(|(id, name)| (id.clone(), json!({ "id": id, "name": name })))
            .collect();
        let contract = &activity.contract;
        let values: Map = contract
            .reads
            .keys()
            .chain(contract.writes.keys())
            .filter_map(|name| Some((name.clone(), run.variables.get(name)?.clone())))
            .collect();
        let writes: Map = contract
            .writes
            .iter()
            .map(|(name, declared)| (name.clone(), declared.ty.name().into()))
            .collect();
        let rules: Value = strings(&page, "rules", "activity")
            .chain(strings(&page, "rules", "universal"))
            .collect();
        let mut definition = chapter.document.clone();
        definition.extend(value::into_map(json!({
            "artifact_prefix": chapter.artifact_prefix,
            "activity_rules": parcel.pack(workflow, json!({ "rules": rules })),
            "contract": { "inferred": contract.is_inferred, "reads": contract.reads.keys().collect::<Vec<_>>(), "writes": writes, "values": values },
            "artifacts": artifacts.into_values().collect::<Value>(),
        })));

        let cap = chapter
            .document
            .get("bundleTechniques")
            .and_then(|setting| setting.get("maxChars")?.as_u64())
            .map_or(usize::MAX, |cap| cap as usize);
        let taken = json!([guidance, NOTE, definition]).to_string().len();
        let mut room = REPLY_CHARACTERS.saturating_sub(taken).min(tokens.saturating_mul(32) / 10);
        let mut inlined = Map::new();
        for (step, _, technique) in techniques.iter().filter(|(_, is_certain, _)| *is_certain) {
            let mut trial = parcel.clone();
            let packed = self.bound(&mut trial, technique, step);
            let size = packed.to_string().len();
            if size > room {
                break;
            }
            if size <= cap {
                inlined.insert(text(step, "id").unwrap_or_default().to_owned(), packed);
                (parcel, room) = (trial, room - size);
            }
        }
        let guidance = json!({ "techniques": guidance, "step_techniques": inlined, "step_techniques_note": NOTE });

        let name = activity.name.clone();
        let holdings = self.deliver(
            args,
            parcel,
            guidance.to_string().len() + json!(definition).to_string().len(),
        );
        holdings.activities.insert(name);
        let (activities, characters) = (holdings.activities.len(), holdings.characters);
        let batch = json!({ "activities": activities, "max_activities": ACTIVITIES_IN_BATCH, "delivered_chars": characters, "budget_chars": budget, "may_continue": has_room(activities, characters) });
        definition.insert("batch".into(), batch.clone());
        Ok(Reply {
            meta: value::into_map(json!({ "batch": batch })),
            ..Reply::in_two_parts(guidance, definition.into())
        })
    }

    pub(super) fn get_technique(&mut self, args: &Args) -> Result<Reply> {
        let (chapter, current) =
            (self.chapter()?, self.session.run().path.last().map_or("", String::as_str));
        if let Some(other) = args.text("activity_id").filter(|named| *named != current) {
            return Err(Error::Denied(format!(
                "the current activity is `{current}`, not `{other}`"
            )));
        }
        let steps: Vec<_> = chapter
            .steps()
            .into_iter()
            .map(|(step, _)| step)
            .filter(|step| Chapter::technique_of(step).is_some())
            .collect();
        let wanted = args.text("step_id");
        let step = steps
            .iter()
            .find(|step| wanted.is_none() || text(step, "id") == wanted)
            .ok_or_else(|| {
                let wanted = wanted.unwrap_or_default();
                Error::Usage(format!(
                    "`{current}` has no technique step `{wanted}` ({})",
                    suggest::instead(wanted, steps.iter().filter_map(|step| text(step, "id")))
                ))
            })?;
        let technique = self.technique(&chapter, step).ok_or_else(|| {
            Error::Denied(format!(
                "the corpus has no valid technique `{}`",
                Chapter::technique_of(step).unwrap_or_default()
            ))
        })?;
        let mut parcel = self.parcel(args, true);
        let reply = Reply::from(self.bound(&mut parcel, &technique, step));
        self.deliver(args, parcel, reply.text.len());
        Ok(reply)
    }

    /// What the run has not pinned, such as another workflow's resource, comes from `live`.
    pub(super) fn get_resource(&mut self, args: &Args, live: &Corpus) -> Result<Reply> {
        let (id, pinned) =
            (args.text("resource_id").unwrap_or_default(), &self.session.edition.corpus);
        let home = self.chapter().map(|chapter| chapter.home).unwrap_or_default();
        let homes = [home.as_str(), &self.session.run().start.workflow, META];
        let is_pinned = id
            .split_once('/')
            .is_none_or(|(workflow, _)| pinned.ids().iter().any(|known| known == workflow));
        let content =
            if is_pinned { pinned } else { live }.resource(&homes, id).map_err(Error::Usage)?;
        let mut parcel = self.parcel(args, true);
        let packed = parcel.pack(id, json!({ "content": content }));
        let hash = text(&packed, "content_hash").unwrap_or_default();
        let reply = if packed.get("content").is_some() {
            Reply {
                text: format!("resource_id: {id}\ncontent_hash: {hash}\n\n{content}"),
                ..Reply::default()
            }
        } else {
            packed.into()
        };
        self.deliver(args, parcel, reply.text.len());
        Ok(reply)
    }

    fn technique(&self, chapter: &Chapter, step: &Value) -> Option<Technique> {
        self.session.edition.corpus.technique(
            &chapter.home,
            self.session.run().path.last()?,
            Chapter::technique_of(step)?,
        )
    }

    /// A step's technique, with where each of its inputs comes from.
    fn bound(&self, parcel: &mut Parcel, technique: &Technique, step: &Value) -> Value {
        let source = |(id, is_optional): (&String, bool)| {
            let source = match step.pointer("/technique/inputs").and_then(|bound| bound.get(id)) {
                Some(bound) => format!("step: {bound}"),
                None if self.session.run().declaration(id).is_some()
                    || self.session.run().variables.contains_key(id) =>
                {
                    "variable".to_owned()
                }
                None if is_optional => "default".to_owned(),
                None => "earlier work".to_owned(),
            };
            (id.clone(), Value::from(source))
        };
        let mut packed = parcel.technique(technique);
        packed
            .insert("input_sources".into(), technique.inputs().map(source).collect::<Map>().into());
        packed.into()
    }

    /// Several contexts may share the session's own id, so under it a repeat proves nothing.
    fn parcel(&self, args: &Args, is_fetch: bool) -> Parcel {
        let (agent, settings) = (self.agent(args), &self.session.settings);
        let by_reference = !args.is_set("full")
            && args.text("bundle").map_or(
                settings.is_persistent || (is_fetch && agent != settings.agent),
                |bundle| bundle == "reference",
            );
        Parcel {
            known: self
                .holdings
                .get(&agent)
                .filter(|_| by_reference)
                .map(|held| held.hashes.clone())
                .unwrap_or_default(),
        }
    }

    fn deliver(&mut self, args: &Args, parcel: Parcel, characters: usize) -> &mut Holdings {
        let holdings = self.holdings.entry(self.agent(args)).or_default();
        holdings.hashes.extend(parcel.known);
        holdings.characters += characters;
        holdings
    }
}
