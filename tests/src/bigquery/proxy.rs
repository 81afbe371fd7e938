//! What stands between the sink and the emulator: it holds the sink to BigQuery's limits, and injects faults.

use std::io::BufReader;
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::{Duration, UNIX_EPOCH};

use serde_json::json;

use super::client::{Client, Reply};
use super::limits::{Limits, broken_rule};
use super::wire::{self, Request};
use crate::until;

/// What happens to a request instead of the usual.
#[derive(Clone, Copy, Debug)]
pub enum Fault {
    /// It isn't passed on, and gets this status and reason.
    Refuse(u16, &'static str),
    /// It isn't passed on, and its job is reported to have ended with this reason and message.
    FailJob(&'static str, &'static str),
    /// The same, and it has been billed for so many bytes.
    FailBilled(&'static str, &'static str, u64),
    /// It isn't passed on, and its job is reported to have been running for two hours.
    Hang,
    /// It isn't passed on, and the reply is `{}`.
    Swallow,
    /// It is carried out, and its job is reported to have failed all the same.
    Disown,
    /// It is carried out, and the reply is a gateway's page of HTML.
    BadGateway,
    /// It is carried out, and the connection is closed without a reply.
    HangUp,
    /// It is carried out, and the reply is `{}`.
    Blank,
    /// It waits for [`Proxy::release`], and is then carried out.
    HoldRequest,
    /// It is carried out, and the reply waits for [`Proxy::release`].
    HoldReply,
    /// A list or a result comes with so many items a page, and an empty page before each.
    Pages(usize),
}

type Rule = Box<dyn FnMut(&Request) -> Option<Fault> + Send>;

#[derive(Default)]
struct State {
    rule: Option<Rule>,
    limits: Limits,
    requests: Vec<Request>,
    broken: Vec<&'static str>,
    faults: usize,
    held: usize,
    releases: usize,
    in_flight: usize,
    is_closed: bool,
}

struct Shared {
    emulator: Client,
    state: Mutex<State>,
    released: Condvar,
}

/// The test fails, when this is dropped, if any request broke one of BigQuery's limits.
pub struct Proxy {
    pub(super) port: u16,
    shared: Arc<Shared>,
}

impl Proxy {
    pub(super) fn start(emulator: Client) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").expect("listen on loopback");
        let port = listener.local_addr().expect("read the port").port();
        let shared = Arc::new(Shared { emulator, state: Mutex::default(), released: Condvar::new() });
        let proxy = Self { port, shared: shared.clone() };
        thread::spawn(move || {
            for connection in listener.incoming().flatten().take_while(|_| !shared.state().is_closed) {
                let shared = shared.clone();
                thread::spawn(move || shared.serve(&connection));
            }
        });
        proxy
    }

    /// From now on, `rule` decides each request's fault.
    pub fn inject(&self, rule: impl FnMut(&Request) -> Option<Fault> + Send + 'static) {
        self.shared.state().rule = Some(Box::new(rule));
    }

    /// The next requests that are `chosen` get these faults, one each.
    pub fn inject_next(&self, chosen: fn(&Request) -> bool, faults: &[Fault]) {
        let mut faults = Vec::from(faults).into_iter();
        self.inject(move |request| if chosen(request) { faults.next() } else { None });
    }

    pub fn heal(&self) {
        self.shared.state().rule = None;
    }

    /// How many faults have been injected since the last call.
    pub fn take_faults(&self) -> usize {
        std::mem::take(&mut self.shared.state().faults)
    }

    /// The requests that have come since the last call.
    pub fn take_requests(&self) -> Vec<Request> {
        std::mem::take(&mut self.shared.state().requests)
    }

    #[track_caller]
    pub fn until_held(&self) {
        until("the proxy to hold a request", || self.shared.state().held > 0);
    }

    /// Lets go of all that is held, and waits until the emulator has answered it.
    #[track_caller]
    pub fn release(&self) {
        self.shared.state().releases += 1;
        self.shared.released.notify_all();
        until("the held requests to be answered", || self.shared.state().in_flight == 0);
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.shared.state().is_closed = true;
        self.shared.released.notify_all();
        drop(TcpStream::connect(("127.0.0.1", self.port)));
        let broken = std::mem::take(&mut self.shared.state().broken);
        assert!(broken.is_empty() || thread::panicking(), "the sink broke BigQuery's limits: {broken:?}");
    }
}

impl Shared {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn serve(&self, connection: &TcpStream) -> Option<()> {
        connection.set_nodelay(true).ok()?;
        let mut reader = BufReader::new(connection);
        loop {
            let (request, body) = wire::read(&mut reader)?;
            wire::write(connection, &self.answer(&request, &body)?).ok()?;
        }
    }

    fn answer(&self, request: &Request, body: &[u8]) -> Option<Reply> {
        let mut state = self.state();
        state.requests.push(request.clone());
        if let Some(rule) = broken_rule(request, body) {
            state.broken.push(rule);
            return Some(Reply::error(400, "invalid", rule));
        }
        let fault = state.rule.as_mut().and_then(|rule| rule(request));
        state.faults += usize::from(fault.is_some());
        if fault.is_none() && !state.limits.admits(request) {
            return Some(failed_job("rateLimitExceeded", "Exceeded rate limits: too many table update operations"));
        }
        drop(state);
        let forward = || self.emulator.send(&request.method, &request.target, body).ok();
        match fault {
            None => forward(),
            Some(Fault::Refuse(status, reason)) => Some(Reply::error(status, reason, &format!("injected {reason}"))),
            Some(Fault::FailJob(reason, message)) => Some(failed_job(reason, message)),
            Some(Fault::FailBilled(reason, message, bytes)) => {
                let mut job = failed_job(reason, message).json();
                job["statistics"] = json!({ "query": { "totalBytesBilled": bytes.to_string() } });
                Some(Reply::of(200, &job))
            }
            Some(Fault::Hang) => {
                let created = (UNIX_EPOCH.elapsed().ok()? - Duration::from_secs(7200)).as_millis().to_string();
                Some(Reply::of(
                    200,
                    &json!({ "status": { "state": "RUNNING" }, "statistics": { "creationTime": created } }),
                ))
            }
            Some(Fault::Swallow) => Some(Reply::of(200, &json!({}))),
            Some(Fault::Disown) => self.finish(forward()?).map(|_| failed_job("backendError", "injected backendError")),
            Some(Fault::BadGateway) => forward().map(|_| Reply { status: 502, location: None, body: b"<html>".into() }),
            Some(Fault::HangUp) => forward().and(None),
            Some(Fault::Blank) => forward().map(|_| Reply::of(200, &json!({}))),
            Some(Fault::HoldRequest) => self.hold(|| self.finish(forward()?)),
            Some(Fault::HoldReply) => self.finish(forward()?).and_then(|reply| self.hold(|| Some(reply))),
            Some(Fault::Pages(size)) => self.page(request, size),
        }
    }

    /// If `reply` is of a job, waits for that to end.
    fn finish(&self, mut reply: Reply) -> Option<Reply> {
        loop {
            let job = reply.json();
            if job["status"]["state"].as_str().is_none_or(|state| state == "DONE") {
                return Some(reply);
            }
            thread::sleep(Duration::from_millis(20));
            reply = self.emulator.send("GET", job["selfLink"].as_str()?, &[]).ok()?;
        }
    }

    fn hold(&self, then: impl FnOnce() -> Option<Reply>) -> Option<Reply> {
        let mut state = self.state();
        let releases = state.releases;
        (state.held, state.in_flight) = (state.held + 1, state.in_flight + 1);
        let waited = self.released.wait_while(state, |state| state.releases == releases && !state.is_closed);
        waited.unwrap_or_else(PoisonError::into_inner).held -= 1;
        let reply = then();
        self.state().in_flight -= 1;
        reply
    }

    /// The token of a page with items is `at` and the emulator's, which is an offset.
    fn page(&self, request: &Request, size: usize) -> Option<Reply> {
        let token = request.target.split(['?', '&']).find_map(|pair| pair.strip_prefix("pageToken=")).unwrap_or("0");
        let offset = token.trim_start_matches("at");
        let target = format!("{}?maxResults={size}&pageToken={offset}", request.path());
        let reply = self.emulator.send("GET", &target, &[]).ok()?;
        if reply.status != 200 || token.starts_with("at") {
            return Some(reply);
        }
        let (items, next) = if request.is_page() { ("rows", "pageToken") } else { ("tables", "nextPageToken") };
        let mut page = reply.json();
        page.as_object_mut()?.remove(items);
        page[next] = format!("at{offset}").into();
        Some(Reply::of(200, &page))
    }
}

fn failed_job(reason: &str, message: &str) -> Reply {
    Reply::of(200, &json!({ "status": { "state": "DONE", "errorResult": { "reason": reason, "message": message } } }))
}
