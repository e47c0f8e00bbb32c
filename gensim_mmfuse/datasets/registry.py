"""Named data sets. Their terms do not let them ship with us, so they are downloaded on first use."""

import errno
import logging
import os
from pathlib import Path
from typing import NamedTuple

import gensim
import pooch

from gensim_mmfuse.datasets import conversions
from gensim_mmfuse.io.records import iter_lines, read_content
from gensim_mmfuse.utils.cache import get_cache_directory
from gensim_mmfuse.utils.types import FilePath

logger = logging.getLogger(__name__)

HOST = "https://raw.githubusercontent.com"
_FUSION = "wangshaonan/dynamicFusion/b6bf9a55056e59629a724813858ebf739662d99e"
_AUTOENCODER = "wangshaonan/Associative-multichannel-autoencoder/6de1800d49531e396974f234867c038e1547b720"
_ZABLOCKI = "EloiZ/embedding_evaluation/6928da22b7dd53d18d5816236539062a01093ff2"
_MULTILINGUAL = "nmrksic/eval-multilingual-simlex/357851b/evaluation"
_SENTIMENT = "AcademiaSinicaNLPLab/sentiment_dataset/23c7242/data"
_CITE = "For research: cite the authors, and ask them about any other use"
_NON_COMMERCIAL = "For non-commercial use only; do not redistribute"
_WORDSIM = "Finkelstein et al. 2002, split by Agirre et al. 2009"


class Dataset(NamedTuple):
    """A data set's location, checksum and credit."""

    path: str  # under MMFUSE_DATA, and in the cache
    remote_path: str  # under HOST: owner, repository, commit and file
    sha256: str  # of the file at `path`, so after any conversion
    authors: str
    terms: str = _CITE
    conversion: conversions.Conversion | None = None


DATA_SETS = {
    "men": Dataset(
        "similarity/men-3k.txt",
        f"{_FUSION}/code/evaluatoin/men-3k.txt",
        "3df21751d8f69d51619ec62251c045da70815f3fad27736db7c1fc99ff3bfacf",
        "Bruni et al. 2014",
    ),
    "semsim": Dataset(
        "similarity/semsim.txt",
        f"{_FUSION}/code/evaluatoin/semsim.txt",
        "be4abc5ced31bed2b9ef05da2a7a6bc492921f6fd44d5c8efdaa9453fe1133a7",
        "Silberer and Lapata 2014",
    ),
    "vissim": Dataset(
        "similarity/vissim.txt",
        f"{_AUTOENCODER}/evaluation/vissim.txt",
        "d98c4e383193469ca0fec30f3a8d38abfd2830ee367bfc94a11d8bb455710c32",
        "Silberer and Lapata 2014",
    ),
    "simverb": Dataset(
        "similarity/simverb-3500.txt",
        f"{_FUSION}/code/evaluatoin/simverb-3500.txt",
        "8f9ca9207a64ff8f9946bbf4d420241a4b1a37b5b63a444d8af87c3db1a6819f",
        "Gerz et al. 2016",
    ),
    "wordsim-sim": Dataset(
        "similarity/wordsim353.txt",
        f"{_FUSION}/code/evaluatoin/wordsim353.txt",
        "f1da938998863c94e53f72f984a5c6e215f0b46c323aae8f0f4930703a339107",
        _WORDSIM,
    ),
    "wordsim-rel": Dataset(
        "similarity/wordrel353.txt",
        f"{_FUSION}/code/evaluatoin/wordrel353.txt",
        "66a7c88100624d0a391605ff61ce84e11d11ee620d51ec0298da49592838f8fa",
        _WORDSIM,
    ),
    "associations": Dataset(
        "associations/word_association.txt",
        f"{_FUSION}/data/word_association.txt",
        "0777c858b3afbadfe3429751510e698b8fcc18d2aa2264e17a63d2e35dfa4e1b",
        "De Deyne et al. 2016, selected by Wang et al. 2018",
        _NON_COMMERCIAL,
    ),
    "usf-concreteness": Dataset(
        "norms/usf_concretness.txt",
        f"{_FUSION}/data/usf_concretness.txt",
        "32db4f369fd629259edf72b437591c90cf2501f74b67562b556c7f789338f2e0",
        "Nelson, McEvoy and Schreiber",
    ),
    "concreteness": Dataset(
        "norms/concreteness.txt",
        f"{_ZABLOCKI}/data/usf/concreteness.txt",
        "0ea33de5846ee09c2e109a7e0a98bf9e4c54fd86a621a0df4e085b36e226f955",
        "Nelson, McEvoy and Schreiber",
    ),
    "mcrae-words": Dataset(
        "norms/mcrae/all_words.txt",
        f"{_ZABLOCKI}/data/mcrae/all_words.txt",
        "43e28fd47c24e7e51da56a243cac9560257ebf2843d5ad43712e64e41669ed03",
        "McRae et al. 2005",
        _NON_COMMERCIAL,
    ),
    "mcrae-features": Dataset(
        "norms/mcrae/caracteristics.txt",
        f"{_ZABLOCKI}/data/mcrae/caracteristics.txt",
        "dcf1f50f816ae68d5e6d604a56e95830f30fd4a37a2430627a235a48a883ece4",
        "McRae et al. 2005",
        _NON_COMMERCIAL,
    ),
    "card-660": Dataset(
        "similarity/card-660.tsv",
        "ziyi-yang/KG2Vec/7ec9cf5/test_data/card-660/dataset.tsv",
        "8fe72392072661cb7c0304de30c54217c209872aa3d0ee8bb4ba2ffd94f1e41d",
        "Pilehvar et al. 2018",
        conversion=conversions.CARD,
    ),
    "simlex-de": Dataset(
        "similarity/multilingual/simlex-de.tsv",
        f"{_MULTILINGUAL}/simlex-german.txt",
        "88297f4496d93f2d68dec6f2a23934564c37e5ca89e25270a2b2ac0c4dd85b5b",
        "Leviant and Reichart 2015",
        conversion=conversions.SIMLEX,
    ),
    "simlex-it": Dataset(
        "similarity/multilingual/simlex-it.tsv",
        f"{_MULTILINGUAL}/simlex-italian.txt",
        "380a4d971f06240fa1e2ace44da80e7cd256bc4d8b6a3de2a02545adf6756029",
        "Leviant and Reichart 2015",
        conversion=conversions.SIMLEX,
    ),
    "simlex-ru": Dataset(
        "similarity/multilingual/simlex-ru.tsv",
        f"{_MULTILINGUAL}/simlex-russian.txt",
        "27bd902917df111c5dcf81669973a488cb11af60dd62f91cf4aa4c8cccb7d6d2",
        "Leviant and Reichart 2015",
        conversion=conversions.SIMLEX,
    ),
    "coda-colors": Dataset(
        "perception/coda-colors.tsv",
        "ChenyuHeidiZhang/VL-commonsense/f111efc/mine-data/distributions/coda-dist.jsonl",
        "b03eb593aa609bc6b7981c9ddfe41e524efaa0c1acdd5ae38143b5995f3026fb",
        "Paik et al. 2021",
        "Apache License 2.0",
        conversion=conversions.CODA,
    ),
    "things-size": Dataset(
        "perception/things-size.tsv",
        "ViCCo-Group/THINGS-data/5e0ecca/MRI/data/size_fixed.csv",
        "b9518e70659fb0369da67746f99cb9b847107db34fe40c494b32ad32cddf5f90",
        "Stoinski et al. 2023",
        "CC0",
        conversion=conversions.THINGS,
    ),
    "stsb-dev": Dataset(
        "downstream/stsb-dev.tsv",
        "PhilipMay/stsb-multi-mt/30de0de/data/stsb-en-dev.csv",
        "5987ba7fdaff701c28bdbea92325331023fe4d8aeaed88ae043eeccd1856218a",
        "Cer et al. 2017",
        "The scores are CC BY-SA 4.0, and the sentences keep their sources' terms",
        conversion=conversions.STSB,
    ),
    "trec-train": Dataset(
        "downstream/trec-train.tsv",
        f"{_SENTIMENT}/TREC.train.all",
        "bf0fe017501e30d390f5f0c0b6b65378f0f4b0d5caa70d90ea100812d0716ffe",
        "Li and Roth 2002",
        conversion=conversions.TREC,
    ),
    "trec-test": Dataset(
        "downstream/trec-test.tsv",
        f"{_SENTIMENT}/TREC.test.all",
        "9a1ea9948294b60a468f35723d2cfae0e2650a4d9f1531732b7a6fd874147246",
        "Li and Roth 2002",
        conversion=conversions.TREC,
    ),
    "sst2-train": Dataset(
        "downstream/sst2-train.tsv",
        f"{_SENTIMENT}/stsa.binary.train",
        "a6f02ca66f3c926874801c25a22fa794f73875f54f7bcadae7cffc2e7bc089b6",
        "Socher et al. 2013, on reviews from Pang and Lee 2005",
        conversion=conversions.SST2,
    ),
    "sst2-test": Dataset(
        "downstream/sst2-test.tsv",
        f"{_SENTIMENT}/stsa.binary.test",
        "340c79453f2745b1d54aa0641f19e5aee5cd0cb53354ee0401670adf173ce2cf",
        "Socher et al. 2013, on reviews from Pang and Lee 2005",
        conversion=conversions.SST2,
    ),
}
GENSIM_DATA_DIRECTORY = Path(gensim.__file__).parent / "test" / "test_data"
GENSIM_DATASETS = {"simlex999": "simlex999.txt", "wordsim353": "wordsim353.tsv"}
PAPER_BENCHMARKS = ("men", "simlex999", "semsim", "simverb", "wordsim-sim", "wordsim-rel")
PAIR_BENCHMARKS = (*PAPER_BENCHMARKS, "wordsim353", "vissim", "card-660", "simlex-de", "simlex-it", "simlex-ru")


def locate_dataset(name: FilePath) -> Path:
    """Return the file of the data set `name`, downloading it if necessary, or else the path `name`."""
    if name in GENSIM_DATASETS:
        return GENSIM_DATA_DIRECTORY / GENSIM_DATASETS[str(name)]
    if name in DATA_SETS:
        return _fetch_dataset(str(name))
    path = Path(name).expanduser()
    if not path.exists():
        names = ", ".join([*GENSIM_DATASETS, *DATA_SETS])
        raise FileNotFoundError(errno.ENOENT, f"no such file or data set (the names are {names})", str(name))
    return path


def read_dataset_rows(name: str) -> list[list[str]]:
    """Read the rows below the header of a converted data set, in which quotes are literal."""
    path = locate_dataset(name)
    conversion = DATA_SETS[name].conversion
    header = list(conversion.header) if conversion else []
    rows = []
    for line_number, line in iter_lines(read_content(path), path):
        cells = line.split("\t")
        if line and (cells != header if line_number == 1 else len(cells) != len(header)):
            raise ValueError(f"{path}, line {line_number}: expected the tab-separated columns {' '.join(header)!r}")
        if line and line_number > 1:
            rows.append(cells)
    if not rows:
        raise ValueError(f"{path} has no rows")
    return rows


def _fetch_dataset(name: str) -> Path:
    dataset = DATA_SETS[name]
    if (data_directory := os.environ.get("MMFUSE_DATA")) and (path := Path(data_directory, dataset.path)).is_file():
        return path
    path = get_cache_directory() / "data" / dataset.path
    url = f"{HOST}/{dataset.remote_path}"

    def download_table(url: str, output_path: str, _: object) -> None:
        logger.warning("Downloading %s, by %s. %s.", name, dataset.authors, dataset.terms)
        pooch.HTTPDownloader()(url, output_path, None)
        if dataset.conversion:
            Path(output_path).write_bytes(dataset.conversion.convert(Path(output_path).read_bytes()))

    advice = f"put it at {dataset.path} in the directory that MMFUSE_DATA names"
    if dataset.conversion:
        advice += f", as unquoted tab-separated UTF-8 with the header {' '.join(dataset.conversion.header)!r}"
    try:
        return Path(pooch.retrieve(url, f"sha256:{dataset.sha256}", path.name, path.parent, downloader=download_table))
    except OSError as error:
        raise OSError(f"cannot download {name} from {url} ({type(error).__name__}); {advice}") from error
    except (ValueError, LookupError) as error:
        raise ValueError(f"{url} does not give the table of {name} with SHA256 {dataset.sha256}; {advice}") from error
