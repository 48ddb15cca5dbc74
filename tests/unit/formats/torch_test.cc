#include "engine/checkpoint/plain_data.h"
#include "tests/unit/formats/samples.h"

namespace regraft::samples {
namespace {

using doctest::Contains;

std::string legacy_of(const std::string& pickle, const std::string& rest) {
  return "\x80\x02\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19.N.N." + pickle + "." + rest;
}

std::string module_pickle(const std::string& parameters, const std::string& children) {
  return "ca\nNet\n)\x81p1\n(V_parameters\n(" + parameters + "dV_buffers\n}V_modules\n(" +
         children + "ddb";
}

TEST_CASE("a view must lie within its storage") {
  CHECK(names_of(open_bytes(torch_of(tensor_pickle("I1\n(I2\nt(I2\nt"))).checkpoint) ==
        std::vector<std::string>{"tensor"});
  for (const char* view :
       {"I1\n(I4\nt(I1\nt", "I-1\n(I1\nt(I1\nt", "I3\n(I2\nt(I-1\nt", "I0\n(I2\nt(t",
        "I0\n(I3\nt(I9223372036854775807\nt", "I9223372036854775807\n(I1\nt(I1\nt"}) {
    CHECK(refusal(torch_of(tensor_pickle(view))) == Contains("does not fit its storage"));
  }
  CHECK(refusal(torch_of(tensor_pickle("I0\n(I-4\nt(I1\nt"))) == Contains("impossible shape"));
  CHECK(refusal(torch_of(tensor_pickle("I0\nN(I1\nt"))) == Contains("list of integers"));
}

TEST_CASE("a storage must be as its pickle says") {
  const auto with = [](const char* from, const char* to) {
    return refusal(torch_of(replaced(tensor_pickle(), from, to)));
  };
  CHECK(with("I4\ntQ", "I5\ntQ") == Contains("missing or too short"));
  CHECK(with("V0\n", "V../0\n") == Contains("missing or too short"));
  CHECK(with("I4\ntQ", "I-4\ntQ") == Contains("names a storage"));
  CHECK(with("Vstorage", "Vfile") == Contains("names a storage"));
  CHECK(with("FloatStorage", "OddStorage") == Contains("unknown class torch.OddStorage"));
  CHECK(with("_v2", "_v3") == Contains("unknown dtype"));
  CHECK(refusal(torch_of(tensor_pickle() + replaced(tensor_pickle(), "Float", "Double"))) ==
        Contains("two sizes"));
}

TEST_CASE("only the same view of a storage is tied") {
  const Checkpoint checkpoint =
      open_bytes(torch_of("(Va\n" + tensor_pickle() + "Vb\n" + tensor_pickle() + "Vc\n" +
                          tensor_pickle("I0\n(I4\nt(I0\nt") + "d"))
          .checkpoint;
  const std::vector<Weight> weights = weights_of(checkpoint).items;
  CHECK(weights[0].tensor == weights[1].tensor);
  CHECK(weights[0].tensor != weights[2].tensor);
}

TEST_CASE("a legacy file's storages are held against its pickle") {
  const std::string data = number_bytes(4, 8) + std::string(16, '\1');
  CHECK(open_bytes(legacy_of(tensor_pickle(), "(V0\nl." + data)).records.at(0).size_bytes == 16);
  CHECK(refusal(legacy_of(tensor_pickle(), "(l." + data)) == Contains("list of storages"));
  CHECK(refusal(legacy_of(tensor_pickle(), "(V1\nl." + data)) == Contains("list of storages"));
  CHECK(refusal(legacy_of(tensor_pickle(), "(V0\nl." + data.substr(0, 20))) == Contains("cut off"));
  CHECK(refusal(legacy_of(tensor_pickle(), "(V0\nl." + replaced(data, "\4", "\5"))) ==
        Contains("not the size"));
}

TEST_CASE("the oldest tensors, parameters and storage views are read") {
  const std::string tensor =
      "ctorch\nFloatTensor\n)R((Vstorage\nctorch\nFloatStorage\nV0\nVcpu\nI4\n(V9\nI1\nI3\nttQI1\n("
      "I2\nt(I1\nttb";
  const StoredCheckpoint stored =
      open_bytes(legacy_of("(S'w'\nctorch.nn.parameter\nParameter\n(" + tensor + "tRd",
                           "(V0\nl." + number_bytes(4, 8) + std::string(16, '\1')));
  const Weight weight = weights_of(stored.checkpoint).items.at(0);
  CHECK(weight.name == "w");
  CHECK(stored.chunks.at(*weight.tensor).at(0).offset_bytes == 8);
}

TEST_CASE("no axes and no storage is how an empty tensor once was") {
  const std::string tensor = replaced(tensor_pickle("I0\n))"), "I4\ntQ", "I0\ntQ");
  CHECK(open_bytes(torch_of(tensor)).checkpoint.tensors.at(0).shape == Shape{0});
}

TEST_CASE("a damaged zip is refused") {
  const std::string good = torch_of(tensor_pickle());
  const size_t entry = good.find("PK\1\2");
  const auto with = [&](size_t at, uint64_t number, int size_bytes) {
    return refusal(std::string(good).replace(at, size_bytes, number_bytes(number, size_bytes)));
  };
  CHECK(refusal(good.substr(0, good.size() - 1)) == Contains("cut off"));
  CHECK(refusal(replaced(good, "Vcpu", "Vgpu")) == Contains("does not match its checksum"));
  CHECK(with(entry, 0, 1) == Contains("zip directory is malformed"));
  CHECK(with(entry + 8, 1, 2) == Contains("encrypted"));
  CHECK(with(entry + 10, 14, 2) == Contains("other than by deflate"));
  CHECK(with(entry + 20, 1, 4) == Contains("not as its zip directory says"));
  CHECK(with(entry + 24, 0xfffffff0, 4) == Contains("bytes of header"));
  CHECK(with(entry + 24, 1 << 29, 4) == Contains("inflating"));
  CHECK(with(entry + 42, 1, 4) == Contains("not as its zip directory says"));
  CHECK(with(entry + 42, 1 << 30, 4) == Contains("past its end"));
  CHECK(with(good.size() - 12, 3, 2) == Contains("zip directory is malformed"));
  CHECK(with(good.size() - 2, 9, 2) == Contains("comment is incomplete"));
  CHECK(refusal(zip_of({{"a/data.pkl", "N."}, {"a/data.pkl", "N."}})) == Contains("two members"));
  CHECK(refusal(zip_of({{"model.pt", ""}})) == Contains("is empty"));
  CHECK(refusal(zip_of({{"model.weights.h5", ""}})) == Contains("model.weights.h5 is empty"));
  CHECK(refusal(zip_of({{"a/data.pkl", "N."}, {"a/.regraft/stamp.json", "[]"}})) ==
        Contains("damaged stamp"));
}

TEST_CASE("the weights are the one map of tensors nearest the top") {
  const std::string map = "(Vw\n" + tensor_pickle() + "d";
  const auto open_pickle = [](const std::string& pickle) {
    return open_bytes(torch_of(pickle)).checkpoint;
  };
  CHECK(weights_of(open_pickle("(Va\n(Vb\n" + map + "dVc\n" + map + "d")).entry == "c");
  CHECK(weights_of(open_pickle("(Va\n(N" + map + "ld")).entry == "a/1");
  const Checkpoint two = open_pickle("(Vema/model\n" + map + "Vnet\n" + map + "Vgone\nNd");
  CHECK(weights_of(two, {"absent", "gone", "ema/model"}).entry == "ema/model");
  CHECK(refusal_of([&] { weights_of(two); }) == Contains("ema/model (1 tensor), net (1 tensor)"));
  CHECK(refusal_of([&] { weights_of(two, {"absent"}); }) == Contains("has no entry absent"));
  CHECK(refusal_of([&] { weights_of(two, {"/"}); }) ==
        Contains("no module or map of tensors at /"));

  const Checkpoint mixed =
      open_pickle("(Vw\n" + tensor_pickle() + "Vopt\n(Vstate\n(I0\n" + map + "dVparam_groups\n]dd");
  CHECK(refusal_of([&] { weights_of(mixed); }) == Contains("--weights /"));
  CHECK(weights_of(mixed, {"/"}).items.size() == 2);
  CHECK(refusal(torch_of("(Vw\n" + tensor_pickle() + "Vw\n" + tensor_pickle() + "d")) ==
        Contains("two tensors named w"));
}

TEST_CASE("a module that contains itself is refused") {
  CHECK(names_of(
            open_bytes(torch_of(module_pickle("Vw\n" + tensor_pickle(), "Vnone\nN"))).checkpoint) ==
        std::vector<std::string>{"w"});
  CHECK(refusal(torch_of(module_pickle("", "Vself\ng1\n"))) == Contains("contains itself"));
}

TEST_CASE("a module's parameter that unknown code would build is refused, not passed over") {
  CHECK(refusal(torch_of(module_pickle("Vw\ncother\nrebuild\n)R", ""))) ==
        Contains("w is a custom tensor"));
}

TEST_CASE("a name that is no UTF-8 is not described as another") {
  for (const std::string& pickle :
       {"(S'w\\xff'\n" + tensor_pickle() + "d", "(S'net\\xff'\n(Vw\n" + tensor_pickle() + "dd"}) {
    const Checkpoint checkpoint = open_bytes(torch_of(pickle)).checkpoint;
    CHECK(refusal_of([&] { describe(checkpoint, weights_of(checkpoint), false); }) ==
          Contains("no UTF-8"));
  }
}

TEST_CASE("plain entries leave out tensors, objects and cycles") {
  const Checkpoint checkpoint =
      open_bytes(torch_of("(Vmodel\n(Vw\n" + tensor_pickle() + "dI7\n(I1\n" + tensor_pickle() +
                          "tVargs\ncargparse\nNamespace\n)\x81(Vlr\nF0.5\ndb" +
                          "Vother\nca\nB\n)RVloop\n]p0\ng0\nad"))
          .checkpoint;
  CHECK(dump_json(plain_entries(checkpoint, weights_of(checkpoint))) ==
        R"({"7": [1, null], "args": {"lr": 0.5}, "loop": [null]})");
}

TEST_CASE("an archive past four gigabytes has its sizes and offsets in zip64 fields") {
  ZipWriter zip;
  zip.add("large", "", 0, int64_t{5} << 30);
  zip.add("after", "text");
  const FileLayout file = std::move(zip).finish("sample");
  const Patch directory = file.framing(std::vector<uint32_t>{1}).back();
  CHECK(directory.offset_bytes + std::ssize(directory.bytes) == file.size_bytes);
  CHECK(directory.bytes.find(number_bytes(0x100001, 4) +
                             repeated(number_bytes(int64_t{5} << 30, 8), 2)) != std::string::npos);
  CHECK(directory.bytes.find("PK\6\6") != std::string::npos);
  CHECK(file.placements.at(0).offset_bytes % 64 == 0);
}

}  // namespace
}  // namespace regraft::samples
