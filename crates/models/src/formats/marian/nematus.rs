//! The names that `amun` and `nematus` files give to the weights of `s2s`.

use tolka_formats::Weights;

use crate::weights::WeightStorage;

pub const STORAGE: WeightStorage = WeightStorage { resolve_alias, ..super::STORAGE };

/// An empty tensor that marks a file with Nematus's weight names.
const MARKER: &str = "decoder_c_tt";

/// Each type and version renames a different subset of the weights, so a name is used only if the file has it.
fn resolve_alias(weights: &Weights, name: &str) -> String {
    let is_stored = |alias: &String| weights.contains(MARKER) && weights.contains(alias);
    to_nematus_name(name).filter(is_stored).unwrap_or_else(|| name.into())
}

fn to_nematus_name(name: &str) -> Option<String> {
    if let Some((matrix, norm @ ("lns" | "lnb"))) = name.rsplit_once('_') {
        return Some(format!("{}_{norm}", to_nematus_name(matrix)?));
    }
    if let Some(rest) = name.strip_prefix("encoder_bi_") {
        let (stack, rest) = rest.strip_prefix("r_").map_or(("encoder", rest), |rest| ("encoder_r", rest));
        return Some(match parse_cell_name(rest) {
            Some((cell, weight)) => format!("{stack}_{weight}_drt_{}", cell.checked_sub(1)?),
            None => format!("{stack}_{rest}"),
        });
    }
    let rest = if name == "encoder_Wemb" { return Some("Wemb".into()) } else { name.strip_prefix("decoder_")? };
    Some(match (parse_cell_name(rest), rest) {
        (Some((1, weight)), _) => format!("decoder_{weight}"),
        (Some((2, "W")), _) => "decoder_Wc".into(),
        (Some((2, "Wx")), _) => "decoder_Wcx".into(),
        (Some((2, weight)), _) => format!("decoder_{weight}_nl"),
        (Some((cell, weight)), _) => format!("decoder_{weight}_nl_drt_{}", cell.checked_sub(2)?),
        (None, "Wemb") => "Wemb_dec".into(),
        (None, "ff_logit_l2_W") => "ff_logit_W".into(),
        (None, "ff_logit_l2_b") => "ff_logit_b".into(),
        (None, _) => rename_deep_output(rest).unwrap_or_else(|| rest.into()),
    })
}

/// Splits a name such as `cell2_Ux` into the cell number and the weight name.
fn parse_cell_name(name: &str) -> Option<(usize, &str)> {
    let (number, weight) = name.strip_prefix("cell")?.split_once('_')?;
    Some((number.parse().ok()?, weight))
}

fn rename_deep_output(name: &str) -> Option<String> {
    let weight = name.strip_prefix("ff_logit_l1_").filter(|weight| !weight.starts_with("gamma"))?;
    let mut terms = [('0', "prev"), ('1', "lstm"), ('2', "ctx")].into_iter();
    terms.find_map(|(number, term)| Some(format!("ff_logit_{term}_{}", weight.strip_suffix(number)?)))
}
