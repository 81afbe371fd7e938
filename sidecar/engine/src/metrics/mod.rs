//! Serves Prometheus metrics and health checks over HTTP.
//!
//! The source is asked only when a request needs it, one request at a time, so an unwatched sidecar does nothing here.

mod gauges;

use std::convert::Infallible;
use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::header::{ALLOW, CONTENT_TYPE};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};

use crate::cli::Listen;
use crate::options::Options;
use crate::status::Reader;

const DEFAULT: SocketAddr = SocketAddr::V4(SocketAddrV4::new(Ipv4Addr::LOCALHOST, 9847));
/// How long the source has to answer: half of what Prometheus allows a scrape by default.
const PATIENCE: Duration = Duration::from_secs(5);
/// Each connection carries one request, and is closed by then whatever its client does.
const CONNECTION: Duration = Duration::from_secs(10);
const MOST_CONNECTIONS: usize = 128;

const TEXT: &str = "text/plain; charset=utf-8";
const EXPOSITION: &str = "text/plain; version=0.0.4; charset=utf-8";

pub async fn start(listen: Option<Listen>, options: &Options) -> Result<(), String> {
    let listener = match listen {
        Some(Listen::Off) => return Ok(()),
        Some(Listen::At(addresses)) => TcpListener::bind(&*addresses).await.map_err(|error| {
            let address = addresses.first().map(ToString::to_string).unwrap_or_default();
            format!("cannot listen on {address}: {error}; choose another address with --listen, or off")
        })?,
        None => match TcpListener::bind(DEFAULT).await {
            Ok(listener) => listener,
            // Several sidecars may share a machine.
            Err(error) => {
                tracing::warn!(
                    "no metrics or health checks: cannot listen on {DEFAULT}: {error}; choose another address with --listen"
                );
                return Ok(());
            }
        },
    };
    let address = listener.local_addr().map_err(|error| format!("cannot listen: {error}"))?;
    tracing::info!("metrics and health checks are at http://{address}");
    tokio::spawn(accept(listener, Arc::new(Reader::new(options.source.clone(), options.only.clone(), PATIENCE))));
    Ok(())
}

async fn accept(listener: TcpListener, reader: Arc<Reader>) {
    let permits = Arc::new(Semaphore::new(MOST_CONNECTIONS));
    while let Ok(permit) = permits.clone().acquire_owned().await {
        let Ok((stream, _)) = listener.accept().await else {
            // The process may be out of file descriptors.
            sleep(Duration::from_millis(100)).await;
            continue;
        };
        let reader = reader.clone();
        tokio::spawn(async move {
            let service = service_fn(|request| answer(request, &reader));
            let connection = http1::Builder::new()
                .keep_alive(false)
                .max_buf_size(16 << 10)
                .serve_connection(TokioIo::new(stream), service);
            timeout(CONNECTION, connection).await.ok();
            drop(permit);
        });
    }
}

async fn answer(request: Request<Incoming>, reader: &Reader) -> Result<Response<Full<Bytes>>, Infallible> {
    let (status, form, body) = match request.uri().path() {
        _ if !matches!(*request.method(), Method::GET | Method::HEAD) => {
            (StatusCode::METHOD_NOT_ALLOWED, TEXT, "use GET\n".into())
        }
        "/healthz" => (StatusCode::OK, TEXT, "ok\n".into()),
        "/readyz" => match reader.greet().await {
            Ok(()) => (StatusCode::OK, TEXT, "ok\n".into()),
            Err(reason) => (StatusCode::SERVICE_UNAVAILABLE, TEXT, format!("{reason}\n")),
        },
        "/metrics" => match gauges::page(reader.syncs().await.ok().as_deref()) {
            Ok(page) => (StatusCode::OK, EXPOSITION, page),
            Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, TEXT, format!("{error}\n")),
        },
        _ => (StatusCode::NOT_FOUND, TEXT, "try /metrics, /healthz or /readyz\n".into()),
    };
    let response = Response::builder().status(status).header(CONTENT_TYPE, form).header(ALLOW, "GET, HEAD");
    Ok(response.body(Full::new(body.into())).expect("the headers are valid"))
}
