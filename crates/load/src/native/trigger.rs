//! `triggers`

use std::time::Duration;

use troth_plan::{Feed, Finding, Scheme, Trigger};

use super::check_id;
use crate::{Reader, yaml::Node};

const SHORTEST_POLL: Duration = Duration::from_secs(1);

pub(super) fn read(reader: &Reader, node: &Node) -> Option<Trigger> {
    let fields = reader.fields(node, "a trigger", &["webhook", "poll", "when", "key", "inputs"]);
    let source = match (fields.get("webhook"), fields.get("poll")) {
        (Some(hook), _) => {
            reader.forbid(&fields, ["poll"], "belongs in a trigger of its own");
            webhook(reader, hook)
        }
        // Without one, each look would start every run again.
        (None, Some(node)) => reader.require(&fields, "key").and(poll(reader, node)),
        (None, None) => reader.lacks(&fields, "`webhook` or `poll`"),
    };
    let (when, key) = (
        fields.get("when").map(|node| reader.expression(node)),
        fields.get("key").map(|node| reader.template(node)),
    );
    if let Some(key) = key.as_ref().filter(|key| key.constant().is_some()) {
        let finding = Finding::invalid(
            key.span,
            "this `key` is the same for every event, so only one run would ever start",
        );
        reader.report(
            finding.help("take it from the event, as in `${{ event.issue.number }}`".to_owned()),
        );
    }
    let inputs = reader.assignments(fields.get("inputs"));
    Some(Trigger { span: fields.span, source: source?, when, key, inputs })
}

fn webhook(reader: &Reader, node: &Node) -> Option<Feed> {
    let fields = reader.fields(node, "`webhook`", &["name", "secret", "scheme"]);
    let name = reader.named(reader.require(&fields, "name")).inspect(|name| check_id(reader, name));
    let secret = reader.named(reader.require(&fields, "secret"));
    let scheme = reader.choice(fields.get("scheme")).unwrap_or(Scheme::Github);
    Some(Feed::Webhook { name: name?.name, secret: secret?, scheme })
}

fn poll(reader: &Reader, node: &Node) -> Option<Feed> {
    let fields = reader.fields(node, "`poll`", &["call", "with", "every"]);
    let (capability, args) =
        (reader.named(reader.require(&fields, "call")), reader.assignments(fields.get("with")));
    let written = reader.require(&fields, "every");
    let every = reader.duration(written).and_then(|every| {
        if every < SHORTEST_POLL { reader.wrong(written?, "a second or more") } else { Some(every) }
    });
    Some(Feed::Poll { capability: capability?, args, every: every? })
}
