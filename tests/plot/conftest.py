import pytest
from matplotlib.figure import Figure


@pytest.fixture
def ax():
    return Figure().subplots()


@pytest.fixture
def reader():
    return AxesReader


class AxesReader:
    """Extracts the plotted data and text from axes."""

    @staticmethod
    def get_lines(ax):
        return {line.get_label(): line.get_xydata() for line in ax.lines}

    @staticmethod
    def get_points(ax):
        return {
            collection.get_label(): collection.get_offsets().data for collection in ax.collections
        }

    @staticmethod
    def get_row_labels(ax):
        return [label.get_text() for label in ax.get_yticklabels()]

    @staticmethod
    def get_column_labels(ax):
        return [label.get_text() for label in ax.get_xticklabels()]

    @staticmethod
    def get_bars(ax):
        return dict(
            zip(AxesReader.get_row_labels(ax), (bar.get_width() for bar in ax.patches), strict=True)
        )

    @staticmethod
    def get_boxes(ax):
        """Return the first and third quartile of each box, by label."""
        spans = [box.get_path().vertices[:, 0] for box in ax.patches]
        return {
            name: [s.min(), s.max()]
            for name, s in zip(AxesReader.get_row_labels(ax), spans, strict=True)
        }

    @staticmethod
    def get_legend_labels(ax):
        return [text.get_text() for text in ax.get_legend().get_texts()]

    @staticmethod
    def get_note(ax):
        return " ".join(ax.get_legend().get_title().get_text().split())
