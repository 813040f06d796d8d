//! Finding workflows, starting sessions, and moving them on.

use std::path::Path;

use serde_json::json;
use troth_load::corpus::META;
use troth_machine::{Relay, SessionSettings};
use troth_plan::{Delegation, Map, Value, value};
use troth_runtime::{Error, Result};

use super::{Open, Reply, Server, items, text, tools::Args};
use crate::session;

impl Server<'_> {
    pub(super) fn discover(&self) -> Reply {
        let procedure =
            self.library.live().resource(&[META], "bootstrap-protocol").unwrap_or_else(|_| {
                "Call `list_workflows`, `start_session` and then `get_workflow`.".to_owned()
            });
        Reply {
            text: format!("server: troth\nversion: {}\n\n{procedure}", env!("CARGO_PKG_VERSION")),
            ..Reply::default()
        }
    }

    pub(super) fn health(&self) -> Reply {
        let workflows = self.library.live().ids().iter().filter(|id| *id != META).count();
        json!({ "status": "healthy", "server": "troth", "version": env!("CARGO_PKG_VERSION"), "workflows_available": workflows, "uptime_seconds": self.started.elapsed().as_secs() }).into()
    }

    /// A plain list, or with workflows that do not load, that list beside their errors.
    pub(super) fn list_workflows(&self) -> Reply {
        let (corpus, mut workflows, mut errors) = (self.library.live(), Vec::new(), Vec::new());
        for id in corpus.ids().into_iter().filter(|id| id != META) {
            let page = corpus.front_page(&id);
            match self.library.fault(&corpus, &id) {
                Some(error) => errors.push(json!({ "id": id, "error": error })),
                None => workflows.push(json!({ "id": id, "title": page.get("title"), "version": page.get("version"), "tags": items(page.get("tags")) })),
            }
        }
        if errors.is_empty() {
            json!(workflows).into()
        } else {
            json!({ "workflows": workflows, "load_errors": errors }).into()
        }
    }

    pub(super) fn start_session(&mut self, args: &Args) -> Result<Reply> {
        let folder = match args.text("planning_folder").map(Path::new) {
            Some(path) if path.is_relative() => {
                return Err(Error::Usage(
                    "`planning_folder` must be an absolute path, or be left out".to_owned(),
                ));
            }
            Some(path) => {
                Some(self.planning_folder(&path.file_name().unwrap_or_default().to_string_lossy())?)
            }
            None => None,
        };
        if let Some(index) = folder
            .as_ref()
            .map(|folder| session::index_in(&self.runtime.ledger, folder))
            .transpose()?
            .flatten()
        {
            let open = self.open(&index)?;
            if let Some((bound, given)) = open
                .session
                .settings
                .repo
                .as_deref()
                .zip(args.text("repo"))
                .filter(|(bound, given)| *bound != repository(given))
            {
                return Err(Error::Denied(format!(
                    "the session is bound to the repository `{bound}`, not `{given}`; pass that, or leave `repo` out"
                )));
            }
            return open.introduction(true);
        }
        let settings = SessionSettings { planning_folder: folder.clone(), ..self.settings(args) };
        let session = session::begin(
            self.runtime,
            &self.library,
            args.text("workflow_id").unwrap_or(META),
            settings,
            args.only(&["user_request"]),
        )?;
        folder.iter().try_for_each(|folder| session.claim(folder))?;
        self.open.entry(session.index.clone()).or_insert(session.into()).introduction(false)
    }

    pub(super) fn dispatch_child(&mut self, parent: &str, args: &Args) -> Result<Reply> {
        let workflow = args.text("workflow_id").unwrap_or_default();
        let open = self.open(parent)?;
        let (inherited, above) = (open.planning_folder()?, open.session.settings.clone());
        let request: Map = open
            .session
            .run()
            .variables
            .get_key_value("user_request")
            .map(|(name, given)| (name.clone(), given.clone()))
            .into_iter()
            .collect();
        let dated = format!("{}-{workflow}", jiff::Timestamp::now().strftime("%Y-%m-%d"));
        let folder = inherited.map_or_else(
            || self.planning_folder(args.text("planning_slug").unwrap_or(&dated)),
            Ok,
        )?;
        let own = self.settings(args);
        let settings = SessionSettings {
            planning_folder: Some(folder.clone()),
            repo: own.repo.clone().or(above.repo),
            parent: Some(parent.to_uppercase()),
            needs_inbox: own.needs_inbox || above.needs_inbox,
            ..own
        };
        let child = session::begin(self.runtime, &self.library, workflow, settings, request)?;

        let data = value::into_map(
            json!({ "session_index": child.index, "workflow_id": workflow, "run": child.run().id, "planning_folder_path": folder }),
        );
        let session = &mut self.open(parent)?.session;
        session.claim(&folder)?;
        session.relay(&above.agent, vec![Relay::Note { topic: "child".to_owned(), data }])?;
        self.open.entry(child.index.clone()).or_insert(child.into()).introduction(false)
    }

    fn settings(&self, args: &Args) -> SessionSettings {
        SessionSettings {
            agent: args.text("agent_id").unwrap_or("orchestrator").to_owned(),
            repo: args.text("repo").map(repository),
            is_persistent: args.text("context_mode") == Some("persistent"),
            needs_inbox: self.settings.needs_inbox,
            ..SessionSettings::default()
        }
    }

    fn planning_folder(&self, slug: &str) -> Result<String> {
        if slug.is_empty() || slug.starts_with('.') || slug.contains(['/', '\\']) {
            return Err(Error::Usage(format!(
                "`{slug}` cannot name a planning folder; use one such as `2026-01-31-fix-login`"
            )));
        }
        Ok(self
            .settings
            .workspace
            .join(".engineering/artifacts/planning")
            .join(slug)
            .display()
            .to_string())
    }
}

/// `owner/repo`, from that or from a clone's address.
fn repository(given: &str) -> String {
    let mut parts: Vec<_> =
        given.trim_end_matches('/').trim_end_matches(".git").rsplit(['/', ':']).take(2).collect();
    parts.reverse();
    parts.join("/")
}

impl Open<'_> {
    /// A session that began with none takes that of its first child.
    pub(super) fn planning_folder(&self) -> Result<Option<String>> {
        let own = self.session.settings.planning_folder.clone();
        Ok(own.or(self
            .notes("child")?
            .first()
            .and_then(|child| text(child, "planning_folder_path"))
            .map(str::to_owned)))
    }

    fn introduction(&self, is_resumed: bool) -> Result<Reply> {
        let (run, folder) = (self.session.run(), self.planning_folder()?);
        let page = self.session.edition.corpus.front_page(&run.start.workflow);
        let slug = folder
            .as_ref()
            .and_then(|folder| folder.rsplit('/').next())
            .map_or_else(|| format!("transition-{}", run.id), str::to_owned);
        let mut reply = value::into_map(json!({
            "session_index": self.session.index,
            "run": run.id,
            "workflow": { "id": run.start.workflow, "version": page.get("version"), "title": page.get("title"), "initialActivity": page.get("initialActivity") },
            "initialActivity": page.get("initialActivity"),
            "current_activity": run.path.last(),
            "planning_slug": slug,
            "planning_folder_path": folder,
            "repo": self.session.settings.repo,
            "repo_unbound": self.session.settings.repo.is_none().then_some(true),
            "resumed": is_resumed,
        }));
        reply.retain(|_, field| !field.is_null());
        Ok(Value::from(reply).into())
    }

    pub(super) fn next_activity(&mut self, args: &Args) -> Result<Reply> {
        let (to, values) =
            (args.text("activity_id").unwrap_or_default(), args.map("variables_changed"));
        let run = self.session.run();
        if run.status().is_final() {
            return Err(Error::Denied(format!(
                "the run is {}, and takes no more moves; `start_session` or `dispatch_child` begins another",
                run.status()
            )));
        }
        let plan = run.definition.plan.clone();
        let outside = run.activity().into_iter().flat_map(|from| {
            values.keys().filter(|name| !from.contract.writes.contains_key(*name))
        });
        let mut warnings: Vec<_> = outside.map(|name| format!("`{name}` is outside the activity's inferred contract; it is stored, and the audit will show it")).collect();
        warnings.extend(self.manifest_warnings(args));

        // A resumed orchestrator names the activity that the session is already in.
        let is_stored = values.iter().all(|(name, given)| {
            run.variables.get(name).is_some_and(|stored| value::equal(stored, given))
        });
        if run.path.last().is_some_and(|current| current == to)
            && is_stored
            && !plan.moves_from(run.activity()).contains(to)
        {
            warnings = vec![format!("the session is already in `{to}`, and stays there")];
        } else {
            let mut data = args.only(&[
                "step_manifest",
                "activity_manifest",
                "artifacts_produced",
                "transition_condition",
            ]);
            let has_report = !data.is_empty();
            data.insert("activity".into(), json!(run.path.last()));
            let report = has_report.then(|| Relay::Note { topic: "handover".to_owned(), data });
            self.session.relay(
                &self.agent(args),
                report.into_iter().chain([Relay::Move { to: to.to_owned(), values }]).collect(),
            )?;
        }
        let name = plan
            .activities
            .get(to)
            .and_then(|activity| activity.description.as_deref())
            .unwrap_or(Delegation::TERMINAL);
        let meta = value::into_map(
            json!({ "trace_token": format!("{}.{}", self.session.index, self.session.run().length) }),
        );
        Ok(Reply { warnings, meta, ..json!({ "activity_id": to, "name": name, "session_index": self.session.index, "status": self.state() }).into() })
    }

    fn manifest_warnings(&self, args: &Args) -> Vec<String> {
        let Some((manifest, chapter)) = args.0.get("step_manifest").zip(self.chapter().ok()) else {
            return Vec::new();
        };
        let (steps, listed): (_, Vec<_>) = (
            chapter.steps(),
            items(Some(manifest))
                .iter()
                .filter_map(|entry| text(entry, "step_id"))
                .map(Delegation::base_id)
                .collect(),
        );
        let id = |step| text(step, "id").map(Delegation::base_id);
        let unknown = listed
            .iter()
            .filter(|name| steps.iter().all(|(step, _)| id(step) != Some(name)))
            .map(|name| format!("the manifest names `{name}`, which is no step"));
        let owed = steps.iter().filter(|(step, is_certain)| {
            *is_certain
                && text(step, "kind") == Some("technique")
                && step.get("required").is_none_or(|required| *required != false)
        });
        unknown
            .chain(
                owed.filter_map(|(step, _)| id(step))
                    .filter(|name| !listed.contains(name))
                    .map(|name| format!("the manifest lacks the step `{name}`")),
            )
            .collect()
    }

    pub(super) fn record_usage(&mut self, args: &Args) -> Result<Reply> {
        let (agent, activity) = (self.agent(args), args.text("activity").unwrap_or_default());
        let mut data = args.only(&["activity", "usage", "basis"]);
        data.insert("agent_id".into(), agent.as_str().into());
        if let Some(cost) = args.map("usage").get("cost_usd").and_then(Value::as_f64) {
            let is_cumulative = args.text("basis") == Some("cumulative");
            let earlier: f64 = self
                .notes("usage")?
                .iter()
                .filter(|note| is_cumulative && text(note, "agent_id") == Some(&agent))
                .filter_map(|note| note.get("cost_usd")?.as_f64())
                .sum();
            data.insert("cost_usd".into(), json!((cost - earlier).max(0.0)));
        }
        self.session.relay(&agent, vec![Relay::Note { topic: "usage".to_owned(), data }])?;
        Ok(json!({ "status": "recorded", "activity": activity }).into())
    }
}
