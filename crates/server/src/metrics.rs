//! Prometheus metrics. No label value comes from a request, so label cardinality is bounded.

use std::time::Instant;

use axum::http::header;
use axum::response::{IntoResponse, Response};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

use crate::budget::MemoryBudget;

/// The status that is recorded when the client disconnects before the response, as in nginx.
const CLIENT_CLOSED_REQUEST: u16 = 499;

type Labeled<M, const N: usize = 1> = Family<[(&'static str, String); N], M>;

pub struct Metrics {
    registry: Registry,
    requests: Labeled<Counter, 2>,
    request_seconds: Labeled<Histogram>,
    pub queue_permits: Gauge,
    request_memory_bytes: Gauge,
    pub translated_tokens: Counter,
    pub embedded_tokens: Counter,
    model_bytes: Labeled<Gauge>,
}

impl Metrics {
    pub fn new() -> Self {
        fn register_metric<M: prometheus_client::registry::Metric + Clone>(
            registry: &mut Registry,
            name: &str,
            help: &str,
            metric: M,
        ) -> M {
            registry.register(name, help, metric.clone());
            metric
        }
        let mut registry = Registry::with_prefix("tolka");
        let (registry_ref, create_histogram) = (&mut registry, || Histogram::new(exponential_buckets(0.001, 2.0, 19)));
        Self {
            requests: register_metric(registry_ref, "requests", "Requests and WebSocket messages", Family::default()),
            request_seconds: register_metric(
                registry_ref,
                "request_seconds",
                "Request latency",
                Labeled::new_with_constructor(create_histogram),
            ),
            queue_permits: register_metric(
                registry_ref,
                "queue_places",
                "Permits held by queued and running requests",
                Gauge::default(),
            ),
            request_memory_bytes: register_metric(
                registry_ref,
                "request_memory_bytes",
                "Reserved bytes of the request memory budget",
                Gauge::default(),
            ),
            translated_tokens: register_metric(
                registry_ref,
                "translated_tokens",
                "Tokens in translations",
                Counter::default(),
            ),
            embedded_tokens: register_metric(
                registry_ref,
                "embedded_tokens",
                "Tokens in embedded texts",
                Counter::default(),
            ),
            model_bytes: register_metric(
                registry_ref,
                "model_bytes",
                "Bytes of the memory budget that a model uses; 0 unless loaded",
                Family::default(),
            ),
            registry,
        }
    }

    pub fn start_request(&self, route: &str) -> RequestGuard<'_> {
        RequestGuard { metrics: self, route: route.into(), start: Instant::now(), status: CLIENT_CLOSED_REQUEST }
    }

    pub fn set_model_bytes(&self, model: &str, bytes: usize) {
        self.model_bytes.get_or_create(&[("model", model.escape_debug().to_string())]).set(bytes as i64);
    }

    pub fn encode_response(&self, budget: &MemoryBudget) -> Response {
        self.request_memory_bytes.set(budget.get_used_bytes() as i64);
        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, &self.registry).expect("writing to a String cannot fail");
        ([(header::CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], text).into_response()
    }
}

/// Tracks a request in progress. It records the metrics on drop, so canceled requests are counted too.
pub struct RequestGuard<'a> {
    metrics: &'a Metrics,
    route: String,
    start: Instant,
    status: u16,
}

impl RequestGuard<'_> {
    pub fn finish(mut self, status: axum::http::StatusCode) {
        self.status = status.as_u16();
    }
}

impl Drop for RequestGuard<'_> {
    fn drop(&mut self) {
        let route = ("route", std::mem::take(&mut self.route));
        self.metrics.requests.get_or_create(&[route.clone(), ("status", self.status.to_string())]).inc();
        self.metrics.request_seconds.get_or_create(&[route]).observe(self.start.elapsed().as_secs_f64());
    }
}
