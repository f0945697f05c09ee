//! OpenAI's embeddings and its list of models.

use std::sync::Arc;

use axum::extract::{Path, State};
use axum::response::Response;
use axum::routing::{get, post};
use axum::{Extension, Json, Router};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Serialize;
use serde_json::{Value, json};

use crate::budget::Reservation;
use crate::error::{ApiError, Result};
use crate::fields::RequestFields;
use crate::{CatalogService, memory_estimates};

/// Ids of another tokenizer would give meaningless vectors, and only the model's special tokens tell the two apart.
const FOREIGN_IDS_MESSAGE: &str = "has token ids that do not start and end with this model's own special tokens, so \
    they seem to come from another tokenizer; send text instead (in LangChain, set check_embedding_ctx_length=False)";

pub fn build_routes() -> Router<CatalogService> {
    Router::new()
        .route("/v1/embeddings", post(create_embeddings))
        .route("/v1/models", get(list_models))
        .route("/v1/models/{*model}", get(get_model))
}

async fn list_models(State(service): State<CatalogService>) -> Json<Value> {
    let models: Vec<_> = service.catalog.models().iter().map(|model| describe_model(&service, model.name)).collect();
    Json(json!({"object": "list", "data": models}))
}

async fn get_model(State(service): State<CatalogService>, Path(name): Path<String>) -> Result<Json<Value>> {
    Ok(Json(describe_model(&service, service.catalog.model(&name)?.name)))
}

fn describe_model(service: &CatalogService, name: &str) -> Value {
    json!({"id": name, "object": "model", "created": service.start_time, "owned_by": "tolka"})
}

/// The response is typed because `serde_json::Value` would print each f32 with the digits of an f64.
#[derive(Serialize)]
#[serde(tag = "object", rename = "list")]
struct EmbeddingsResponse<'a> {
    data: Vec<Embedding>,
    model: &'a str,
    usage: Value,
}

#[derive(Serialize)]
#[serde(tag = "object", rename = "embedding")]
struct Embedding {
    index: usize,
    embedding: EncodedVector,
}

#[derive(Serialize)]
#[serde(untagged)]
enum EncodedVector {
    Float(Vec<f32>),
    Base64(String),
}

async fn create_embeddings(
    State(service): State<CatalogService>,
    Extension(fields): Extension<Arc<RequestFields>>,
    Extension(reservation): Extension<Arc<Reservation>>,
) -> Result<Response> {
    let encode: fn(Vec<f32>) -> EncodedVector = match fields.get_string("encoding_format")?.as_deref() {
        None | Some("float") => EncodedVector::Float,
        Some("base64") => |vector| {
            EncodedVector::Base64(BASE64_STANDARD.encode(Vec::from_iter(vector.into_iter().flat_map(f32::to_le_bytes))))
        },
        Some(_) => return Err(ApiError::invalid_field("encoding_format", "must be float or base64")),
    };
    let name = match fields.get_string("model")? {
        Some(name) => service.catalog.model(&name)?.name,
        None => match &Vec::from_iter(service.catalog.models().into_iter().filter(|model| !model.translates))[..] {
            [only_model] => only_model.name,
            _ => return Err(ApiError::invalid_field("model", "is missing")),
        },
    };
    let input = EmbeddingInput::parse(&fields)?;
    let embedder = service.catalog.embedder(name)?;
    let dimensions = fields.parse_integer("dimensions", 1..=embedder.width())?.unwrap_or(embedder.width());
    let input_bytes = fields.measure_bytes("input");
    let reserve_memory = |text_count| {
        reservation.reserve_input(memory_estimates::estimate_embedding(input_bytes, text_count, embedder.width()))
    };
    let embeddings = match input {
        EmbeddingInput::Texts(texts) => {
            reserve_memory(texts.len())?;
            embedder.submit(texts).await?
        }
        EmbeddingInput::Ids(sequences) => {
            if !sequences.iter().all(|ids| embedder.has_special_tokens(ids)) {
                return Err(ApiError::invalid_field("input", FOREIGN_IDS_MESSAGE));
            }
            reserve_memory(sequences.len())?;
            embedder.submit_ids(sequences).await?
        }
    };

    let token_count: usize = embeddings.iter().map(|embedding| embedding.tokens).sum();
    service.state.metrics.embedded_tokens.inc_by(token_count as u64);
    let vectors = embeddings.into_iter().map(|embedding| encode(truncate_embedding(embedding.vector, dimensions)));
    let data = vectors.zip(0..).map(|(embedding, index)| Embedding { index, embedding }).collect();
    let usage = json!({"prompt_tokens": token_count, "total_tokens": token_count});
    reservation.serialize_json(&EmbeddingsResponse { data, model: name, usage })
}

enum EmbeddingInput {
    Texts(Vec<String>),
    Ids(Vec<Vec<u32>>),
}

impl EmbeddingInput {
    fn parse(fields: &RequestFields) -> Result<Self> {
        const EXPECTED_TYPE: &str = "a string or a list of token ids, or a list of either";
        let list_items = fields.get_json("input").and_then(|json| json.strip_prefix(b"["));
        match list_items.and_then(|items| items.trim_ascii_start().first()) {
            // serde's message for a string among ids would quote it, escaped.
            Some(b'0'..=b'9' | b'[') if list_items.is_some_and(|items| items.contains(&b'"')) => {
                Err(ApiError::invalid_field("input", format!("must be {EXPECTED_TYPE}")))
            }
            Some(b'0'..=b'9') => Ok(Self::Ids(Vec::from_iter(fields.parse("input", EXPECTED_TYPE)?))),
            Some(b'[') => fields.parse_list("input", EXPECTED_TYPE).map(Self::Ids),
            _ => fields.parse_list("input", EXPECTED_TYPE).map(Self::Texts),
        }
    }
}

/// Truncates `vector` to `dimensions` elements, and rescales it to preserve its L2 norm.
fn truncate_embedding(mut vector: Vec<f32>, dimensions: usize) -> Vec<f32> {
    let compute_norm = |vector: &[f32]| vector.iter().map(|&value| f64::from(value).powi(2)).sum::<f64>().sqrt();
    let scale = compute_norm(&vector) / compute_norm(&vector[..dimensions]).max(f32::MIN_POSITIVE.into());
    vector.truncate(dimensions);
    vector.iter_mut().for_each(|value| *value = (f64::from(*value) * scale) as f32);
    vector
}
