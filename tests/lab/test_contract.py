"""What design and criticism assume of any posterior, and what they give when interrupted."""

import numpy as np
import pytest
from scipy import stats

import boxlab
from boxlab import progress
from boxlab.design.batch.criteria import Runs
from boxlab.design.eig.draws import Gains
from boxlab.design.inquiry import WorldInquiry
from boxlab.errors import Interrupted
from boxlab.inference.average import ModelAverage
from boxlab.inference.posterior import WorldPosterior

X, Y = np.array([-1.0, 0.0, 0.5, 2.0]), np.array([-0.3, 0.4, 0.7, 2.1])
ROWS = np.c_[np.ones(4), X]
COVARIANCE = np.linalg.inv(np.eye(2) + ROWS.T @ ROWS / 0.25)
MEAN = COVARIANCE @ ROWS.T @ Y / 0.25
DRAWS = np.arange(1000)


@pytest.fixture(scope="module")
def posterior(line):
    env = boxlab.make(line)
    for x, y in zip(X, Y, strict=True):
        env.record(x, y)
    return env.belief


def predictive(x, mean=MEAN, covariance=COVARIANCE):
    row = np.array([1, x])
    return stats.norm(row @ mean, np.sqrt(row @ covariance @ row + 0.25))


def test_a_world_simulates_and_scores_as_the_closed_form(posterior):
    x = np.array([[3.0], [3.0]])
    drawn = posterior.simulate(x, np.tile(DRAWS, 3), 0)
    assert drawn.shape == (3000, 2, 1)
    assert len(np.unique(drawn)) == drawn.size
    assert stats.kstest(drawn[:, 0, 0], predictive(3).cdf).statistic < 0.05
    terms = posterior.log_likelihood(x, np.array([[[2.0], [3.0]]]), DRAWS)
    assert np.exp(terms[0]).mean(axis=0) == pytest.approx(predictive(3).pdf([2, 3]), rel=0.1)
    marginal = stats.multivariate_normal(np.zeros(4), ROWS @ ROWS.T + 0.25 * np.eye(4))
    assert posterior.log_evidence() == pytest.approx(marginal.logpdf(Y), abs=0.05)


def test_the_draws_alone_give_the_gain_that_the_particles_do(posterior):
    x = np.array([[-1.0], [2.0]])
    right = np.log(np.array([predictive(each).std() for each in x[:, 0]]) / 0.5)
    assert posterior.gain_at(x).value == pytest.approx(right, abs=0.01)
    gains = Gains(posterior, x, np.random.default_rng(0), 1000, 8, 32)
    assert (np.abs(gains.value - right) < 3 * gains.stderr).all()


def test_an_average_of_worlds_is_a_posterior_too(posterior):
    average = ModelAverage({"told": posterior, "not": posterior.prior()}, np.array([3.0, 1.0]))
    terms = average.log_likelihood(np.array([[3.0]]), np.array([[[2.5]]]), DRAWS)
    right = 0.75 * predictive(3).pdf(2.5) + 0.25 * predictive(3, np.zeros(2), np.eye(2)).pdf(2.5)
    assert np.exp(terms).mean() == pytest.approx(right, rel=0.1)


@pytest.fixture
def interrupt(monkeypatch):
    """Ctrl-C at the first pass over designs for which `when(number, given)` holds."""

    def arrange(when):
        score, calls = WorldInquiry.score, []

        def scoring(self, designs, rough, given=()):
            calls.append(given)
            if when(len(calls), given):
                raise KeyboardInterrupt
            return score(self, designs, rough, given)

        monkeypatch.setattr(WorldInquiry, "score", scoring)

    return arrange


def test_ctrl_c_gives_the_best_design_so_far(command, line, interrupt):
    interrupt(lambda number, _: number % 2 == 0)
    result = command("design", line, "--json")
    assert (result.code, result.json["interrupted"]) == (130, True)
    assert result.json["best"]["design"] == {"x": 2}
    assert result.json["best"]["eig"] == pytest.approx(np.log(21) / 2, abs=0.1)
    assert "Interrupted. This is the best so far" in command("design", line).out
    with pytest.raises(Interrupted, match="x = 2") as stop:
        boxlab.Lab(line).ask()
    assert stop.value.result.best.design == {"x": 2}


def test_ctrl_c_keeps_the_members_of_a_batch_so_far(command, line, monkeypatch):
    gains = Runs.gains

    def choosing(self, rest, *others):
        if rest.total() == 2:
            raise KeyboardInterrupt
        return gains(self, rest, *others)

    monkeypatch.setattr(Runs, "gains", choosing)
    result = command("design", line, "--json", "--batch", "5")
    assert (result.code, result.json["batch"]["designs"]) == (130, [{"x": -1}, {"x": 2}])
    rows = np.array([[1, 2], [1, -1]])
    right = np.linalg.slogdet(np.eye(2) + rows.T @ rows / 0.25)[1] / 2
    assert result.json["batch"]["eig"] == pytest.approx(right, abs=0.05)


def test_ctrl_c_before_any_result_prints_none(command, line, interrupt):
    interrupt(lambda *_: True)
    result = command("design", line, "--json")
    assert (result.code, result.out) == (130, "")


def test_rivals_keep_the_same_rows_after_ctrl_c(line, model_file, monkeypatch):
    twin = model_file("# twin\n" + line.read_text().split("import sample\n")[1])
    lab, record = boxlab.Lab([line, twin]), WorldPosterior.record

    def recording(self, design, outcome):
        if self.world.path == str(twin):
            raise KeyboardInterrupt
        return record(self, design, outcome)

    with monkeypatch.context() as patch:
        patch.setattr(WorldPosterior, "record", recording)
        with pytest.raises(KeyboardInterrupt):
            lab.tell(1.0, 2.0)
    assert lab.data == []
    assert list(lab.model_probabilities().values()) == [0.5, 0.5]


def test_long_work_shows_its_progress(line, capsys, monkeypatch):
    monkeypatch.setattr(progress, "_BETWEEN_LINES", 0)
    boxlab.Lab(line).advise()
    assert "designs tried" in capsys.readouterr().err
