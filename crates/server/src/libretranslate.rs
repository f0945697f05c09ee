//! LibreTranslate's routes. Marian's WebSocket has the same path as its `/translate`.

use std::sync::Arc;

use axum::extract::{Path, Request, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Extension, Json, Router};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};
use tolka::{Catalog, CatalogLanguage, Encoding, Format, Options, SourceFile, TranslatedFile, Translation};

use crate::budget::Reservation;
use crate::error::{ApiError, Result};
use crate::fields::RequestFields;
use crate::glossary::merge_request_terms;
use crate::responses::{FileResponse, TranslationResponse, Warnings, describe_detection};
use crate::websocket::{self, Message};
use crate::{CatalogService, access, memory_estimates};

/// Each alternative widens the beam, and so costs about as much as the translation itself.
const MAX_ALTERNATIVES: usize = 15;
/// Bounds the time to compare an unknown language code with every known one, which cannot be canceled.
const MAX_LANGUAGE_CODE_BYTES: usize = 100;
/// A longer file name is truncated at its start.
const MAX_FILE_NAME_CHARACTERS: usize = 100;
/// How long LibreTranslate's apps wait after a keystroke before they send a request.
const DEBOUNCE_MS: u32 = 200;

pub const UPLOAD_ROUTE: &str = "/translate_file";
pub const DOWNLOAD_ROUTE: &str = "/download_file/{id}";

type FieldsExtension = Extension<Arc<RequestFields>>;
type ReservationExtension = Extension<Arc<Reservation>>;

pub fn build_routes() -> Router<CatalogService> {
    let translate_route = post(translate_texts).get(open_websocket);
    Router::new()
        .route("/translate", translate_route.clone())
        .route("/translate/", translate_route)
        .route(UPLOAD_ROUTE, post(translate_file))
        .route(DOWNLOAD_ROUTE, get(download_file))
        .route("/detect", post(detect_language))
        .route("/languages", get(list_languages))
        .route("/frontend/settings", get(get_frontend_settings))
}

impl CatalogService {
    /// Returns the server's default options, overridden by the languages, the glossary and the document settings in `fields`.
    fn resolve_options(&self, fields: &RequestFields, reservation: &Arc<Reservation>) -> Result<Options> {
        let defaults = self.catalog.options().clone();
        let get_language = |name, default: Option<String>| match fields.get_string(name)? {
            Some(code) if code.len() > MAX_LANGUAGE_CODE_BYTES => {
                Err(ApiError::invalid_field(name, "is too long for a language's code"))
            }
            code => Ok(code.or(default)),
        };
        Ok(Options {
            from: get_language("source", defaults.from)?,
            to: get_language("target", defaults.to)?,
            glossary: merge_request_terms(&defaults.glossary, fields, reservation)?,
            columns: fields
                .get_string("columns")?
                .map_or(defaults.columns, |names| names.split(',').map(String::from).collect()),
            needs_review: fields.parse_flag("needs_review")?.unwrap_or(defaults.needs_review),
            output_meter: Some(reservation.create_output_meter()),
            ..defaults
        })
    }

    /// Returns the catalog with `options`. As in LibreTranslate, HTTP requests require a source and a target language.
    fn configure_catalog(&self, options: Options) -> Result<Catalog> {
        match (&options.from, &options.to) {
            (None, _) => Err(ApiError::invalid_field("source", "is missing")),
            (_, None) => Err(ApiError::invalid_field("target", "is missing")),
            _ => Ok(self.catalog.with(options)),
        }
    }

    async fn translate_texts(&self, catalog: &Catalog, texts: Vec<String>) -> Result<Vec<Translation>> {
        let translations = catalog.submit(texts).await?;
        self.state
            .metrics
            .translated_tokens
            .inc_by(translations.iter().map(|translation| translation.tokens as u64).sum());
        Ok(translations)
    }
}

/// Parses the texts of `q`, and rejects a single empty string.
fn parse_query(fields: &RequestFields) -> Result<Vec<String>> {
    let texts = fields.parse_list::<String>("q", "a string or a list of strings")?;
    if !fields.is_list("q") && texts[0].is_empty() { Err(ApiError::invalid_field("q", "is empty")) } else { Ok(texts) }
}

async fn translate_texts(
    State(service): State<CatalogService>,
    Extension(fields): FieldsExtension,
    Extension(reservation): ReservationExtension,
) -> Result<Response> {
    let texts = parse_query(&fields)?;
    let format = parse_format(&fields)?.unwrap_or_default();
    let n_best =
        fields.parse_integer("alternatives", 0..=MAX_ALTERNATIVES)?.filter(|&count| count > 0).map(|count| count + 1);
    let catalog =
        service.configure_catalog(Options { format, n_best, ..service.resolve_options(&fields, &reservation)? })?;
    let input_bytes = texts.iter().map(String::len).sum();
    reservation.reserve_input(memory_estimates::estimate_translation(
        format,
        input_bytes,
        texts.len(),
        n_best.unwrap_or(1),
    ))?;
    let translations = service.translate_texts(&catalog, texts).await?;
    reservation.serialize_json(&TranslationResponse::new(&catalog, &translations, fields.is_list("q")))
}

async fn detect_language(
    State(service): State<CatalogService>,
    Extension(fields): FieldsExtension,
) -> Result<Json<Value>> {
    Ok(Json(json!([describe_detection(&service.catalog.detect(&parse_query(&fields)?.join("\n")))])))
}

async fn list_languages(State(service): State<CatalogService>) -> Response {
    Json(service.catalog.languages()).into_response()
}

async fn get_frontend_settings(State(CatalogService { state, catalog, .. }): State<CatalogService>) -> Json<Value> {
    let (options, has_key) = (catalog.options(), state.settings.api_key.is_some());
    let source = options.from.as_deref().and_then(|code| catalog.language(code));
    // Most users translate from or into English, so it is the default.
    let default_target =
        source.or(catalog.language("en")).and_then(|source| source.targets.first()).map_or("en", |code| code);
    let target = catalog.language(options.to.as_deref().unwrap_or(default_target)).or(catalog.languages().first());
    let describe_language = |language: Option<&CatalogLanguage>, [code, name]: [&str; 2]| match language {
        Some(language) => json!({"code": language.code, "name": language.name}),
        None => json!({"code": code, "name": name}),
    };
    Json(json!({
        "charLimit": -1,
        "frontendTimeout": DEBOUNCE_MS,
        "apiKeys": has_key,
        "keyRequired": has_key,
        "suggestions": false,
        "filesTranslation": true,
        "supportedFilesFormat": list_file_extensions(),
        "language": {
            "source": describe_language(source, ["auto", "Auto Detect"]),
            "target": describe_language(target, ["und", "Unknown"]),
        },
    }))
}

async fn translate_file(
    State(service): State<CatalogService>,
    headers: HeaderMap,
    Extension(fields): FieldsExtension,
    Extension(reservation): ReservationExtension,
) -> Result<Response> {
    let file = fields.file.as_ref().ok_or_else(|| ApiError::invalid_field("file", "is missing"))?;
    let name = sanitize_file_name(&file.name);
    let encoding = fields.get_string("encoding")?.map(|label| label.parse()).transpose();
    let encoding = encoding.map_err(|cause| ApiError::invalid_field("encoding", format!("is not valid: {cause}")))?;
    let format = match parse_format(&fields)? {
        Some(format) => format,
        None => detect_file_format(&name, &file.bytes, encoding)?,
    };
    let catalog = service.configure_catalog(service.resolve_options(&fields, &reservation)?)?;
    reservation.reserve_input(memory_estimates::estimate_file(format, &file.bytes))?;
    let mut stream = catalog.stream_files();
    stream.push(&SourceFile::new(&name, &*file.bytes).format(format).encoding(encoding));
    let TranslatedFile { bytes, details: translation, .. } =
        stream.pop_async().await.expect("one file is in flight")?;
    service.state.metrics.translated_tokens.inc_by(translation.tokens as u64);
    let contents = bytes.into_boxed_slice();
    let id = service.downloads.insert(name, format.media_type(), reservation.transfer_to(contents.into()))?;

    let scheme =
        access::get_header(&headers, "x-forwarded-proto").filter(|&scheme| scheme == "https").unwrap_or("http");
    let host = access::get_header(&headers, "host").unwrap_or("localhost");
    let translated_file_url = format!("{scheme}://{host}/download_file/{}", percent_encode(&id));
    reservation.serialize_json(&FileResponse {
        translated_file_url,
        warnings: Warnings::create_getter(&catalog)(&translation),
    })
}

fn detect_file_format(name: &str, bytes: &[u8], encoding: Option<Encoding>) -> Result<Format> {
    let format =
        Format::detect(name, bytes, encoding).map_err(|cause| ApiError::bad_request(format!("{name}: {cause}")))?;
    let extensions = list_file_extensions();
    if !extensions.iter().any(|extension| name.to_lowercase().ends_with(extension)) {
        return Err(ApiError::invalid_field(
            "file",
            format!("must have a name that ends in {}", extensions.join(", ")),
        ));
    }
    Ok(format)
}

fn parse_format(fields: &RequestFields) -> Result<Option<Format>> {
    let format = fields.get_string("format")?.map(|name| name.parse()).transpose();
    format.map_err(|choices| ApiError::invalid_field("format", format!("is unknown; {choices}")))
}

fn list_file_extensions() -> Vec<String> {
    Format::list_extensions().map(|extension| format!(".{extension}")).collect()
}

/// Strips the directory from a client's file name, and replaces characters that are special in HTTP headers.
fn sanitize_file_name(name: &str) -> String {
    let name = name.rsplit(['/', '\\']).next().unwrap_or_default();
    let excess_count = name.chars().count().saturating_sub(MAX_FILE_NAME_CHARACTERS);
    let sanitize_character =
        |character: char| if character.is_alphanumeric() || ".-".contains(character) { character } else { '_' };
    name.chars().skip(excess_count).map(sanitize_character).collect()
}

fn percent_encode(text: &str) -> String {
    const RESERVED: &percent_encoding::AsciiSet = &NON_ALPHANUMERIC.remove(b'.').remove(b'-').remove(b'_');
    utf8_percent_encode(text, RESERVED).to_string()
}

async fn download_file(State(service): State<CatalogService>, Path(id): Path<String>) -> Result<Response> {
    let file = service.downloads.get(&id);
    let file = file.ok_or_else(|| ApiError::new(StatusCode::NOT_FOUND, "there is no such file, or it has expired"))?;
    // Always an attachment: scripts in an inline page would run with this server's origin.
    let disposition = format!("attachment; filename=\"{0}\"; filename*=UTF-8''{0}", percent_encode(&file.name));
    Ok(([(header::CONTENT_DISPOSITION, &*disposition), (header::CONTENT_TYPE, file.media_type)], file.bytes)
        .into_response())
}

async fn open_websocket(
    State(service): State<CatalogService>,
    Extension(fields): FieldsExtension,
    request: Request,
) -> Result<Response> {
    let fields = Arc::new(fields.select_settings(&["source", "target", "glossary"])?);
    websocket::upgrade_connection(service.state.clone(), request, move |message: Message| {
        let (service, fields) = (service.clone(), fields.clone());
        async move {
            let stream = service.catalog.with(service.resolve_options(&fields, &message.reservation)?).stream();
            websocket::translate_lines(&service.state, stream, &message, |reply, translation, _| {
                writeln!(reply, "{}", translation.text.replace(tolka::LINE_BREAKS, " "))
            })
            .await
        }
    })
}
