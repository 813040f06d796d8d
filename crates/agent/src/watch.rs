//! Follows one process of a client: what it spends, whether it lives, and when it has to be stopped.

use std::{
    collections::HashSet,
    fs::File,
    io::{BufRead, BufReader},
    sync::mpsc::{Receiver, RecvTimeoutError, Sender},
    time::{Duration, Instant},
};

use troth_plan::Value;
use troth_sys::{Stop, process::Program};

use crate::{
    Ending, Event, Harness, Parser, Reply, Step, Task, Trouble, TroubleKind, bill::Bill,
    harness::is_troth_s,
};

const TICK: Duration = Duration::from_millis(250);
/// A client that has nothing left to do may be silent for this long.
const LINGER: Duration = Duration::from_secs(10);
/// A client's own retries get this long to outlast trouble, before the run waits in its place.
const OWN_RETRIES: Duration = Duration::from_secs(10);

pub(crate) enum News {
    Record(Value),
    /// From the proxy, which waits to hear whether the request may go.
    Requesting(Sender<bool>),
    Streaming,
    Replied(Reply),
    Refused(Trouble),
    RequestEnded,
    /// The proxy has refused a request that asks for this.
    Barred(String),
    Exited,
}

pub(crate) struct Watch<'a> {
    harness: &'a dyn Harness,
    task: &'a Task<'a>,
    program: &'a Program,
    step: &'a dyn Step,
    parser: Box<dyn Parser>,
    /// The client's own file of the conversation, and a line of it that is not whole yet.
    own_file: Option<(BufReader<File>, Vec<u8>)>,
    pub stop: Stop,
    pub bill: Bill<'a>,
    pub conversation: Option<String>,
    /// The last that it has said.
    pub reply: String,
    /// `None` until the client has said.
    pub result: Option<Result<(), Trouble>>,
    /// Why it was stopped here.
    pub verdict: Option<Ending>,
    /// The provider's latest refusal, and when the first came, until a reply does.
    pub refusal: Option<(Trouble, Instant)>,
    running_tools: HashSet<String>,
    open_requests: usize,
    /// The client's settings may have sent it past the proxy.
    is_proxied: bool,
    last_life: Instant,
    /// Those that were told of without an id.
    uses: usize,
}

impl<'a> Watch<'a> {
    /// Before the process starts.
    pub(crate) fn new(
        harness: &'a dyn Harness,
        task: &'a Task<'a>,
        program: &'a Program,
        step: &'a dyn Step,
    ) -> Self {
        let (conversation, earlier) = task.conversation.unzip();
        let mut watch = Self {
            harness,
            task,
            program,
            step,
            parser: harness.parser(earlier.unwrap_or_default()),
            own_file: None,
            stop: Stop::default(),
            bill: Bill::new(task),
            conversation: conversation.map(str::to_owned),
            reply: String::new(),
            result: None,
            verdict: None,
            refusal: None,
            running_tools: HashSet::new(),
            open_requests: 0,
            is_proxied: false,
            last_life: Instant::now(),
            uses: 0,
        };
        // What the file holds now is of earlier processes.
        watch.read_own_file();
        watch
    }

    pub(crate) fn follow(&mut self, news: Receiver<News>) {
        let mut looked = Instant::now();
        loop {
            match news.recv_timeout(TICK) {
                Ok(News::Exited) | Err(RecvTimeoutError::Disconnected) => break,
                Ok(news) => self.hear(news),
                Err(RecvTimeoutError::Timeout) => {}
            }
            if looked.elapsed() >= TICK {
                self.catch_up();
                self.check_life();
                looked = Instant::now();
            }
        }
        self.catch_up();
        self.step.spent(self.conversation.as_deref(), &self.bill.total());
    }

    fn hear(&mut self, news: News) {
        match news {
            News::Record(record) => {
                let events = self.parser.read(&record);
                if !events.contains(&Event::Retrying) {
                    self.last_life = Instant::now();
                }
                // Its totals come after the replies that they sum.
                if events
                    .iter()
                    .any(|event| matches!(event, Event::Totalled(_) | Event::ToolEnded(_)))
                {
                    self.catch_up();
                }
                events.into_iter().for_each(|event| self.take(event));
            }
            News::Requesting(answer) => {
                self.is_proxied = true;
                self.demand_check_in();
                let may_go = self.may_go_on();
                self.open_requests += usize::from(may_go);
                _ = answer.send(may_go);
            }
            News::Streaming => (self.last_life, self.refusal) = (Instant::now(), None),
            News::Replied(reply) => self.charge(|bill| bill.add(reply)),
            News::Refused(trouble) if trouble.kind == TroubleKind::Other => self.refusal = None,
            News::Refused(trouble) => {
                let since = self.refusal.take().map_or_else(Instant::now, |(_, since)| since);
                self.refusal = Some((trouble, since));
            }
            News::RequestEnded => self.open_requests = self.open_requests.saturating_sub(1),
            News::Barred(what) => self.step.barred(&what),
            News::Exited => {}
        }
    }

    fn take(&mut self, event: Event) {
        let is_proxied = self.is_proxied;
        match event {
            Event::Joined(conversation) => self.conversation = Some(conversation),
            Event::Said(text) => self.reply = text,
            Event::UsedTool { id, name } => {
                tracing::debug!(tool = name, "the agent used a tool");
                self.running_tools.insert(id);
                // With a login, no request is seen, and this is the first sign of one.
                if !is_troth_s(&name) && name != "mcp_tool_call" {
                    self.demand_check_in();
                }
            }
            Event::ToolEnded(id) => {
                self.running_tools.remove(&id);
                // With no proxy, this is as near as can be known to its next request.
                if !is_proxied && self.running_tools.is_empty() {
                    self.may_go_on();
                }
            }
            Event::Ran { id, tool } => {
                self.uses += usize::from(id.is_none());
                if self.task.quarters.is_some() && !self.step.has_allowed(id.as_deref(), self.uses)
                {
                    self.end_unruled(format!("ran its tool `{tool}` without a ruling"));
                }
            }
            Event::TookTurn => {
                self.bill.add_turn();
                self.check_limits();
            }
            Event::Replied(reply) if !is_proxied => self.charge(|bill| bill.add(reply)),
            Event::Totalled(totals) => self.charge(|bill| bill.settle(totals, is_proxied)),
            Event::Replied(_) | Event::Retrying => {}
            Event::MetTrouble(trouble) => {
                tracing::info!(kind = ?trouble.kind, resets_at = ?trouble.resets_at, "the agent met trouble");
                let is_known =
                    matches!(&self.result, Some(Err(known)) if known.kind != TroubleKind::Other);
                if !is_known || trouble.kind != TroubleKind::Other {
                    self.result = Some(Err(trouble));
                }
            }
            Event::Ended => self.result = Some(Ok(())),
        }
    }

    fn charge(&mut self, change: impl FnOnce(&mut Bill<'a>)) {
        change(&mut self.bill);
        self.step.spent(self.conversation.as_deref(), &self.bill.total());
        self.check_limits();
    }

    fn check_limits(&mut self) {
        let (task, used) = (self.task, self.bill.total().usage);
        if task.cost_left.zip(used.cost_usd).is_some_and(|(left, cost)| cost > left) {
            self.end(Ending::OutOfMoney);
        } else if task.tokens_left.is_some_and(|left| used.tokens() > left) {
            self.end(Ending::OutOfTokens);
        } else if task.turns_left.is_some_and(|left| used.turns > left) {
            self.end(Ending::OutOfTurns);
        }
    }

    fn may_go_on(&mut self) -> bool {
        // A request while a tool runs is not the conversation's next, and the tool would be cut short.
        let is_between_tools = self.running_tools.is_empty() && !self.step.is_calling();
        if let Some(ending) = self.step.objection().or_else(|| {
            self.step.news().filter(|_| is_between_tools && self.bill.total().usage.tokens() > 0)
        }) {
            self.end(ending);
        }
        self.verdict.is_none()
    }

    fn check_life(&mut self) {
        if self.step.is_calling() || (!self.running_tools.is_empty() && self.result.is_none()) {
            self.last_life = Instant::now();
            return;
        }
        let silence = self.last_life.elapsed();
        let lasting = self.refusal.as_ref().filter(|(_, since)| since.elapsed() > OWN_RETRIES);
        match (lasting, self.task.stall) {
            (Some((trouble, _)), _) if self.open_requests == 0 => {
                self.end(Ending::of_trouble(self.harness, trouble))
            }
            _ if silence > LINGER && self.result.is_some() => self.stop.request(),
            _ if silence > LINGER && self.step.has_submitted() => self.end(Ending::Finished),
            (_, Some(stall)) if silence > stall => self.end(Ending::of_stall(self.harness, stall)),
            _ => {}
        }
    }

    fn demand_check_in(&mut self) {
        if self.task.quarters.is_some() && self.verdict.is_none() && !self.step.is_asking() {
            self.end_unruled("did not take the settings that make it ask, so it would run tools without a ruling".to_owned());
        }
    }

    /// It outweighs any other ending.
    fn end_unruled(&mut self, what: String) {
        if !matches!(self.verdict, Some(Ending::Unruled(_))) {
            let program = self.harness.client().program;
            self.verdict = Some(Ending::Unruled(format!(
                "`{program}` {what}, and was stopped; check its version, and the agent's `command` and `args`"
            )));
        }
        self.stop.request_urgently();
    }

    /// One that has said its last word is left to exit.
    fn end(&mut self, ending: Ending) {
        self.verdict.get_or_insert(ending);
        if self.result.is_none() {
            self.stop.request();
        }
    }

    fn catch_up(&mut self) {
        for event in self.read_own_file() {
            self.last_life = Instant::now();
            self.take(event);
        }
    }

    fn read_own_file(&mut self) -> Vec<Event> {
        if self.own_file.is_none() {
            let mut files = self
                .conversation
                .iter()
                .flat_map(|id| self.harness.own_transcripts(self.program, self.task, id));
            self.own_file = files.next().map(|file| (BufReader::new(file), Vec::new()));
        }
        let mut events = Vec::new();
        while let Some((file, line)) = &mut self.own_file
            && file.read_until(b'\n', line).is_ok()
            && line.ends_with(b"\n")
        {
            let record = serde_json::from_slice(&std::mem::take(line)).unwrap_or_default();
            events.extend(self.parser.read_own(&record));
        }
        events
    }
}
