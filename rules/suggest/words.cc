#include "rules/suggest/words.h"

#include <algorithm>
#include <array>
#include <cctype>

#include "engine/core/text.h"

namespace regraft::suggest {
namespace {

struct Synonyms {
  std::string_view meaning;
  std::string_view spellings;  // Separated by spaces. Longer phrases come first.
};

constexpr auto kSynonyms = std::to_array<Synonyms>({
    {"mlp", "post_attention post_attn feed_forward feedforward ffn ff block_sparse_moe moe"},
    {"cross", "encoder_attn enc_dec_attention cross_attention crossattention cross_attn"},
    {"attn_q_k_v", "c_attn in_proj wqkv qkv"},
    {"k_v", "kv"},
    {"mlp_up", "fc_1 lin_1 linear_1 c_fc w_3 wi h_to_4_h intermediate"},
    {"mlp_down", "fc_2 lin_2 linear_2 w_2 4_h_to_h"},
    {"mlp_gate", "w_1"},
    {"attn", "attention att sa mha"},
    {"norm", "layer_norm batch_norm layernorm batchnorm rmsnorm groupnorm normalization ln bn gn"},
    {"conv", "conv_1_d conv_2_d conv_3_d convolution"},
    {"embed", "embeddings embedding embedder emb"},
    {"token_embed", "wte"},
    {"position_embed", "wpe"},
    {"token", "word words tok tokens"},
    {"position", "pos positions positional"},
    {"q", "query wq"},
    {"k", "key wk"},
    {"v", "value wv"},
    {"out", "output wo o"},
    {"shortcut", "downsample skip residual"},
    {"head", "classifier logits fc"},
    {"final", "f last"},
});

constexpr auto kLeaves = std::to_array<Synonyms>({
    {"weight", "weight weights kernel gamma scale layer_scale embedding embeddings w g"},
    {"bias", "bias biases beta offset b"},
    {"mean", "running_mean moving_mean mean"},
    {"variance", "running_var moving_variance variance var"},
    {"count", "num_batches_tracked"},
});

constexpr std::string_view kDistinctiveWords =
    " q k v gate up down first second cross shortcut token position patch norm ";
constexpr std::string_view kFillerWords =
    " proj projection dense linear lin layer layers block blocks stage stages model net module"
    " transformer self h c to ";

bool contains_word(std::string_view list, std::string_view word) {
  return list.find(' ' + std::string(word) + ' ') != std::string_view::npos;
}

// "_self_attention_fc_1_" for "SelfAttention.fc1".
std::string underscored(std::string_view name) {
  const auto kind = [](unsigned char c) {
    return is_digit(c) ? 1 : std::isalpha(c) || c > 127 ? 2 : 0;
  };
  std::string text = "_";
  unsigned char previous = 0;
  for (const unsigned char c : name) {
    const bool starts_word =
        kind(c) != kind(previous) || (std::isupper(c) && std::islower(previous));
    if (starts_word && text.back() != '_') text += '_';
    if (kind(c) != 0) text += static_cast<char>(c);
    previous = c;
  }
  return lower_case(text.back() == '_' ? text : text + '_');
}

// Models name a block's two norms by number, by position, or after the sublayer next to them.
void add_norm_position(Words& words) {
  const auto has_any = [&](std::string_view list) {
    return std::ranges::any_of(words,
                               [&](const std::string& word) { return contains_word(list, word); });
  };
  if (!words.contains("norm")) return;
  if (has_any(" 1 before input pre attn ")) {
    words.insert("first");
  } else if (has_any(" 2 after post mlp out ")) {
    words.insert("second");
  }
}

double weight_of(const std::string& word) {
  if (contains_word(kDistinctiveWords, word)) return 2;
  return is_digit(word[0]) || contains_word(kFillerWords, word) ? 0.2 : 1;
}

}  // namespace

Words words_of(std::string_view name) {
  std::string text = underscored(name);
  for (const auto& [meaning, spellings] : kSynonyms) {
    for (const std::string& spelling : split(spellings, ' ')) {
      const std::string phrase = '_' + spelling + '_';
      for (size_t at = text.find(phrase); at != std::string::npos; at = text.find(phrase, at + 1)) {
        text.replace(at + 1, spelling.size(), meaning);
      }
    }
  }
  const std::vector<std::string> parts = split(text, '_');
  Words words(parts.begin(), parts.end());
  words.erase("");
  add_norm_position(words);
  return words;
}

double similarity(const Words& a, const Words& b) {
  double shared = 0;
  double all = 0;
  for (const std::string& word : a) {
    const double weight = weight_of(word);
    all += weight;
    if (b.contains(word)) shared += 2 * weight;
  }
  for (const std::string& word : b) all += weight_of(word);
  return all == 0 ? 1 : shared / all;
}

std::string_view leaf_role(std::string_view leaf) {
  std::string lower = lower_case(leaf.substr(0, leaf.find(':')));
  lower.erase(0, lower.find_first_not_of('_'));
  for (const auto& [meaning, spellings] : kLeaves) {
    if (contains_word(' ' + std::string(spellings) + ' ', lower)) return meaning;
  }
  return {};
}

int fusion_order(const Words& words) {
  int place = 0;
  for (const char* word : {"q", "k", "v", "gate", "up", "ih", "hh"}) {
    if (words.contains(word)) break;
    ++place;
  }
  return place;
}

}  // namespace regraft::suggest
