//! A proxy for Spanner's data API. It refuses a commit that is past the limits, and does to calls what a test says.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use bytes::Bytes;
use h2::RecvStream;
use h2::client::SendRequest;
use h2::server::SendResponse;
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::{self, Runtime};
use tokio::sync::oneshot;
use ureq::http::{Request, Response};

use super::client::Client;
use super::grpc::{self, Answer, PREFIX, WINDOW};
use super::{code, limits};
use crate::until;

#[derive(Clone, Debug)]
pub struct Call {
    /// As in `Commit` or `StreamingRead`.
    pub method: String,
    /// The rows that a commit writes or deletes, besides the sink's own.
    pub rows: usize,
    pub mutations: usize,
}

#[derive(Clone, Copy, Debug)]
pub enum Fate {
    Pass,
    /// It gets this status, and never arrives.
    Refuse(u8, &'static str),
    /// It arrives, and gets this status in place of its answer.
    LoseAnswer(u8, &'static str),
    /// It arrives after [`Proxy::release`], even if its sender is dead by then.
    Hold,
}

type Rule = Box<dyn FnMut(&Call) -> Fate + Send>;

#[derive(Default)]
struct State {
    rule: Option<Rule>,
    held: Vec<oneshot::Sender<()>>,
    /// The calls that were let go, and have yet to be answered.
    released: usize,
    commits: Vec<Call>,
    faults: usize,
    oversized: usize,
}

#[derive(Clone)]
struct Shared {
    state: Arc<Mutex<State>>,
    emulator: SendRequest<Bytes>,
    client: Client,
}

pub struct Proxy {
    pub(super) address: SocketAddr,
    shared: Shared,
    _runtime: Runtime,
}

impl Proxy {
    pub(super) fn start(emulator: SocketAddr, client: Client) -> Self {
        let runtime = runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().expect("a runtime");
        let listener = runtime.block_on(TcpListener::bind((Ipv4Addr::LOCALHOST, 0))).expect("listen on loopback");
        let address = listener.local_addr().expect("a socket has an address");
        let shared = Shared { state: Arc::default(), emulator: runtime.block_on(grpc::connect(emulator)), client };
        let server = shared.clone();
        runtime.spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                tokio::spawn(server.clone().serve(socket));
            }
        });
        Self { address, shared, _runtime: runtime }
    }

    /// Decides the fate of each call from now on.
    pub fn set_rule(&self, rule: impl FnMut(&Call) -> Fate + Send + 'static) {
        self.shared.state().rule = Some(Box::new(rule));
    }

    /// Lets `skip` commits of rows pass, and gives the next this fate.
    pub fn on_commit(&self, skip: usize, fate: Fate) {
        let mut fates = std::iter::repeat_n(Fate::Pass, skip).chain([fate]);
        self.set_rule(move |call| if call.rows > 0 { fates.next().unwrap_or(Fate::Pass) } else { Fate::Pass });
    }

    #[track_caller]
    pub fn until_held(&self) {
        until("the proxy to hold a call", || !self.shared.state().held.is_empty());
    }

    /// Sends the held calls on, and waits until the emulator has answered them.
    #[track_caller]
    pub fn release(&self) {
        let mut state = self.shared.state();
        state.released += state.held.len();
        state.held.clear();
        drop(state);
        until("the held calls to be answered", || self.shared.state().released == 0);
    }

    /// The commits of rows that the emulator has accepted since this was last called.
    pub fn take_commits(&self) -> Vec<Call> {
        std::mem::take(&mut self.shared.state().commits)
    }

    /// How many calls the rule didn't let pass.
    pub fn faults(&self) -> usize {
        self.shared.state().faults
    }

    /// How many commits were past Spanner's limits.
    pub fn oversized(&self) -> usize {
        self.shared.state().oversized
    }
}

impl Shared {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn serve(self, socket: TcpStream) -> Result<(), h2::Error> {
        socket.set_nodelay(true).expect("set up a socket");
        let mut server = h2::server::Builder::new();
        let handshake = server.initial_window_size(WINDOW).initial_connection_window_size(WINDOW).handshake(socket);
        let mut connection = handshake.await?;
        while let Some((request, response)) = connection.accept().await.transpose()? {
            tokio::spawn(self.clone().relay(request, response));
        }
        Ok(())
    }

    async fn relay(self, mut request: Request<RecvStream>, mut response: SendResponse<Bytes>) -> Result<(), h2::Error> {
        let method = request.uri().path().rsplit('/').next().unwrap_or_default().to_owned();
        let body = grpc::read_body(request.body_mut()).await?;
        let (mut rows, mut mutations) = (0, 0);
        if method == "Commit" {
            let (client, body) = (self.client.clone(), body.clone());
            let counting = tokio::task::spawn_blocking(move || limits::count(&client, &body[PREFIX..]));
            (rows, mutations) = counting.await.expect("count a commit");
        }
        let Answer { body, trailers } = self.answer(Call { method, rows, mutations }, body).await?;
        let head = Response::builder().header("content-type", "application/grpc").body(()).expect("a response");
        let mut stream = response.send_response(head, false)?;
        if !body.is_empty() {
            stream.send_data(body, false)?;
        }
        stream.send_trailers(trailers)
    }

    async fn answer(&self, call: Call, body: Bytes) -> Result<Answer, h2::Error> {
        if call.mutations > limits::MOST_MUTATIONS || body.len() > limits::MOST_BYTES {
            self.state().oversized += 1;
            return Ok(Answer::error(code::INVALID_ARGUMENT, "The transaction contains too many mutations."));
        }
        let fate = self.state().rule.as_mut().map_or(Fate::Pass, |rule| rule(&call));
        self.state().faults += usize::from(!matches!(fate, Fate::Pass));
        match fate {
            Fate::Refuse(code, message) => return Ok(Answer::error(code, message)),
            Fate::Hold => {
                let (hold, released) = oneshot::channel();
                self.state().held.push(hold);
                released.await.ok();
            }
            Fate::Pass | Fate::LoseAnswer(..) => {}
        }
        let answer = grpc::call(self.emulator.clone(), &call.method, body).await?;
        let mut state = self.state();
        state.commits.extend((call.rows > 0 && answer.code() == code::OK).then_some(call));
        state.released -= usize::from(matches!(fate, Fate::Hold));
        Ok(if let Fate::LoseAnswer(code, message) = fate { Answer::error(code, message) } else { answer })
    }
}
